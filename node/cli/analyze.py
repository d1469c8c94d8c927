"""hyoid analyze"""

from pathlib import Path
from typing import Annotated

import typer

from models.errors import HyoidError
from node.base.start_up import loading_for_good


def analyze(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A DICOM folder or zip; NIfTI; or JPEG or PNG.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    config: Annotated[
        Path | None, typer.Option(help="Use this node's models, key and FHIR server.")
    ] = None,
    fhir_bundle: Annotated[
        Path | None, typer.Option(help="Read the chart from this saved FHIR Bundle (JSON).")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="BUNDLE", help="Also run this model, as shadow.")
    ] = None,
    site: Annotated[
        str | None, typer.Option(help="States a known cancer of this site, such as larynx.")
    ] = None,
    segmentation: Annotated[
        bool, typer.Option("--segmentation", help="Also write a DICOM SEG of the rough anatomy.")
    ] = False,
    rtstruct: Annotated[
        bool, typer.Option("--rtstruct", help="Also write each model's outlines as an RTSTRUCT.")
    ] = False,
    collage: Annotated[
        bool, typer.Option("--collage", help="The picture is four CT slices, for resectability.")
    ] = False,
) -> None:
    """Run the pipeline on files. Nothing is sent to a PACS."""
    from handlers.clinical.sites import Site
    from node.config.settings import load_config

    if not source.exists():
        raise HyoidError(f"{source} does not exist.")
    if out.exists() and not out.is_dir():
        raise HyoidError(f"{out} is a file. Give --out a folder.")
    settings = load_config(config) if config else None
    stated_site = None if site is None else Site.parse(site)

    with loading_for_good():
        from node.jobs import analyze_files as pipeline
        from node.report.renderers import Wanted
        from node.report.results_json import as_text

    assessor = pipeline.make_assessor(settings, model or [], fhir_bundle, stated_site)
    wanted = Wanted(rough_anatomy=segmentation, structure_sets=rtstruct)
    for entry in pipeline.analyze(source, out, assessor, wanted, collage):
        title = f"Study {entry.study_uid}" if entry.study_uid else getattr(entry, "photo", "Volume")
        print(title, *as_text(entry), sep="\n  ")
    print(f"Results are in {out}")
