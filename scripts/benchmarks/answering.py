"""How a program that the comparison starts gets its work: one line of JSON in, and one out.

MONAI Deploy's own environment imports this module, so it needs only the standard library.
"""

import json
import sys
from collections.abc import Callable

ANSWER = "answer="


def answering(work: Callable[..., object]) -> None:
    """Calls `work` for each line of input. An empty first answer says that the program is ready."""
    print(ANSWER, flush=True)
    for line in sys.stdin:
        print(f"{ANSWER}{json.dumps(work(**json.loads(line)))}", flush=True)
