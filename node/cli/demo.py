"""hyoid demo"""

from pathlib import Path
from typing import Annotated

import typer

from node.cli.analyze import print_entry


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("hyoid-demo"),
) -> None:
    """Show the whole loop on this machine, with phantoms. Needs no network."""
    print(
        "Hyoid demo: train four models on phantoms, then send each an unseen one over DICOM.",
        flush=True,
    )
    from node.demo.run import run_demo

    outcome = run_demo(out)
    for shown in outcome.shown:
        print_entry(shown.entry)
        print(f"  The truth about this phantom: {shown.unseen.truth}")
    print(f"Open {outcome.page.resolve().as_uri()}")
