"""hyoid demo"""

from pathlib import Path
from typing import Annotated

import typer

from node.cli.analyze import print_entry


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("hyoid-demo"),
) -> None:
    """Show the whole loop on this machine, with phantoms. Needs no network."""
    print("Hyoid demo: train on phantoms, then send an unseen one through a real node.", flush=True)
    from node.demo.run import run_demo

    outcome = run_demo(out)
    print_entry(outcome.entry)
    print(f"  The phantom's true lesion: {outcome.truth}")
    print(f"Open {outcome.page.resolve().as_uri()}")
