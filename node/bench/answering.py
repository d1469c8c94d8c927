"""How a program that the benchmark starts is given its work: a line of JSON in, and one out."""

import json
import sys
from collections.abc import Callable

ANSWER = "answer="


def answering(work: Callable[..., object]) -> None:
    """The first answer says that it is ready."""
    print(ANSWER, flush=True)
    for line in sys.stdin:
        print(f"{ANSWER}{json.dumps(work(**json.loads(line)))}", flush=True)
