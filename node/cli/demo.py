"""The `hyoid demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from models.errors import HyoidError


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("hyoid-demo"),
    stay: Annotated[
        bool, typer.Option("--stay", help="Then keep running, with the console, until Ctrl-C.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The console's port, with --stay.")
    ] = None,
) -> None:
    """Run a node, a PACS and an EHR on this machine with synthetic patients. Needs no network."""
    if port and not stay:
        raise HyoidError("--port is for the console, which opens only with --stay.")
    print("Hyoid demo: train models on phantoms, then send new phantoms over DICOM.", flush=True)
    from node.admin.logins import FIRST_NAME
    from node.demo.run import console_at, console_until_stopped, running_demo, write_samples
    from node.report.results_json import as_text

    console = console_at(port)
    with running_demo(out, console) as running:
        for shown in running.shown:
            print(f"Study {shown.entry.study_uid}", *as_text(shown.entry), sep="\n  ")
            print(f"  The truth about this phantom: {shown.example.truth}")
        print(f"Open {running.page.resolve().as_uri()}")
        if not stay:
            print("To see these in the console, and try files of your own: hyoid demo --stay")
            return
        samples = write_samples(running, out)
        with console_until_stopped(running) as password:
            print(f"\nThe console is at http://{console.host}:{console.port}")
            print(f"Log in as {FIRST_NAME}, with the password {password}")
            print("To try a case, upload one of these:")
            for path, stated in samples.items():
                print(f"  {path}, as {stated}")
            print("Ctrl-C stops it.", flush=True)
