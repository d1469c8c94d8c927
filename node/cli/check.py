"""hyoid check"""

from typing import Annotated

import typer

from node.cli.options import DEFAULT_CONFIG, ConfigOption, held_notice, open_node


def check(
    config: ConfigOption = DEFAULT_CONFIG,
    send_test: Annotated[
        bool, typer.Option("--send-test", help="Also store a test patient's results everywhere.")
    ] = False,
    patient: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="Also read this patient's chart, to see what the EHR can support."
        ),
    ] = None,
) -> None:
    """Test the settings, destinations, FHIR server, certificates, models, disk and device."""
    from node.checks import run_checks

    settings, store = open_node(config)
    print(f"ok    settings: {config}")
    passed = True
    for result in run_checks(settings, store, send_test, patient):
        print(
            f"{'ok' if result.passed else 'FAIL':<4}  {result.subject}: {result.detail}", flush=True
        )
        passed &= result.passed
    if notice := held_notice(settings, store):
        print(f"\n{notice}")
    raise typer.Exit(0 if passed else 1)
