"""hyoid analyze"""

from pathlib import Path
from typing import Annotated, Any

import typer

from models.errors import HyoidError


def analyze(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A DICOM folder or zip; NIfTI; or JPEG or PNG.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    config: Annotated[
        Path | None, typer.Option(help="Use this node's models, key and FHIR server.")
    ] = None,
    fhir_bundle: Annotated[
        Path | None, typer.Option(help="Read the record from this saved FHIR Bundle (JSON).")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="BUNDLE", help="Also run this model, as shadow.")
    ] = None,
    site: Annotated[
        str | None, typer.Option(help="States a known cancer of this site, such as larynx.")
    ] = None,
    segmentation: Annotated[
        bool, typer.Option("--segmentation", help="Also write a DICOM SEG of the anatomy.")
    ] = False,
    collage: Annotated[
        bool, typer.Option("--collage", help="The picture is four CT slices, for resectability.")
    ] = False,
) -> None:
    """Run the pipeline on files. Nothing is sent to an archive."""
    from handlers.clinical.sites import Site
    from node.config.settings import load_config

    if not source.exists():
        raise HyoidError(f"{source} does not exist.")
    if out.exists() and not out.is_dir():
        raise HyoidError(f"{out} is a file. Give --out a folder.")
    settings = load_config(config) if config else None
    stated_site = None if site is None else Site.parse(site)

    from node.jobs import analyze_files as pipeline

    assessor = pipeline.make_assessor(settings, model or [], fhir_bundle, stated_site)
    for entry in pipeline.analyze(source, out, assessor, segmentation, collage):
        print_entry(entry)
    print(f"Results are in {out}")


def print_entry(entry: dict[str, Any]) -> None:
    from handlers.contract.finding import percent

    print(f"Study {entry['study_uid']}" if entry["study_uid"] else entry.get("photo", "Volume"))
    if entry["reason"]:
        print(f"  {entry['state']}: {entry['reason']}")
        return
    print(f"  {entry['stamp']}")
    for name, found in entry["anatomy"].items():
        located = found and f"located, about {found['volume_ml']:.0f} mL"
        if told := located or entry["anatomy_missing"].get(name):
            print(f"  {name}: {told}")
    print(f"  record: {entry['record']['detail'] or entry['record']['status']}")
    for line in entry["record"]["remarks"]:
        print(f"    {line}")
    for finding in entry["findings"]:
        if "survival" in finding:
            print(f"  {finding['question']} ({finding['model']}): {finding['answer']}")
            print(f"    {finding['assumptions'][0]}")
            continue
        probability = percent(finding["probabilities"][finding["label"]])
        leaning = f"leans to {finding['label']}, " * finding["indeterminate"]
        question = f"{finding['question']} ({finding['model']})"
        print(f"  {question}: {finding['answer']} ({leaning}probability {probability})")
        for remark in finding["remarks"]:
            print(f"    {remark}")
    for each in entry["not_assessed"]:
        model = f" ({each['model']})" if "model" in each else ""
        cause = f" ({each['entry']})" if "entry" in each else ""
        print(f"  {each['handler']}{model}: not assessed: {each['reason']}{cause}")
