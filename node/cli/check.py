"""hyoid check"""

import typer

from node.cli.options import DEFAULT_CONFIG, ConfigOption, held_notice, open_node


def check(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Test the settings, destinations, FHIR server, models, disk and device."""
    from node.checks import run_checks

    settings, store = open_node(config)
    print(f"ok    settings: {config}")
    passed = True
    for result in run_checks(settings, store):
        print(
            f"{'ok' if result.passed else 'FAIL':<4}  {result.subject}: {result.detail}", flush=True
        )
        passed &= result.passed
    if notice := held_notice(settings, store):
        print(f"\n{notice}")
    raise typer.Exit(0 if passed else 1)
