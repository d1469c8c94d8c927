"""The `hyoid cohort` commands, which build a training set and report on it."""

from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from models.errors import HyoidError
from models.segmenter.settings import SEGMENTATION
from node.base.private_files import protect_standard_output
from node.cli.options import DEFAULT_CONFIG, ConfigOption, open_node

app = typer.Typer(help="Make a training set from the PACS and the EHR.", no_args_is_help=True)

STUDIES_A_MINUTE, REQUESTS_A_SECOND = 60, 20
MOVE_AE_TITLE, MOVE_PORT = "HYOID_COHORT", 11113

Built = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `build` made.")]
Search = Annotated[
    str | None, typer.Option(metavar="QUERY", help="A FHIR search, such as 'Condition?code=C32.0'.")
]
Patients = Annotated[Path | None, typer.Option(metavar="FILE", help="A list of patient IDs.")]
Labels = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A table of patient_id and label. Overrides the chart."),
]
Bulk = Annotated[
    str | None,
    typer.Option(metavar="GROUP", help="Find them by Bulk Data export: Group/ID, or Patient."),
]
ArchiveName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The destination to fetch from.")
]
RetrieveBy = Annotated[
    Literal["get", "move", "web"] | None,
    typer.Option(help="C-GET, C-MOVE or DICOMweb. Default: get, or web if there is a url."),
]
MoveAeTitle = Annotated[
    str, typer.Option(metavar="TITLE", help="The C-MOVE destination; not the node's own.")
]
MovePort = Annotated[
    int, typer.Option(min=1, max=65535, metavar="PORT", help="The port of that AE title.")
]
StudyRate = Annotated[
    int, typer.Option(min=1, max=10_000, metavar="N", help="The most studies per minute.")
]
RequestRate = Annotated[
    int,
    typer.Option(min=1, max=10_000, metavar="N", help="The most requests per second to a server."),
]


def _day(name: str, what: str) -> Any:
    return typer.Option(name, formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=what)


def _date(moment: datetime | None) -> date | None:
    return moment.date() if moment else None


def _refuse(task: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise HyoidError(f"--{name.replace('_', '-')} is not for {task}. Leave it out.")


@app.command()
def build(
    task: Annotated[str, typer.Argument(help="A question about CT, segmentation or survival.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    target: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What to predict, if the question has several targets."),
    ] = None,
    first_day: Annotated[
        datetime | None, _day("--from", "The earliest day of the CT; for survival, of diagnosis.")
    ] = None,
    last_day: Annotated[datetime | None, _day("--to", "The latest such day.")] = None,
    search: Search = None,
    patients: Patients = None,
    bulk: Bulk = None,
    labels: Labels = None,
    clinical_labels: Annotated[
        bool, typer.Option("--clinical-labels", help="Use a clinical stage if none is pathologic.")
    ] = False,
    classes: Annotated[str, typer.Option(metavar="A,B", help="Keep only these classes.")] = "",
    roi: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=PATTERN",
            help="For segmentation: a structure and its ROI names, such as 'primary=GTVp*'.",
        ),
    ] = None,
    absent_if_missing: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A patient with no ROI for it lacks this structure."),
    ] = None,
    approved_only: Annotated[
        bool, typer.Option("--approved-only", help="Take only approved structure sets.")
    ] = False,
    deaths_complete: Annotated[
        bool, typer.Option("--deaths-complete", help="For survival: the EHR learns of all deaths.")
    ] = False,
    review_sheet: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --dry-run: list values that are only in prose."),
    ] = None,
    reviewed: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use the answers in this review sheet.")
    ] = None,
    archive: ArchiveName = None,
    retrieve: RetrieveBy = None,
    move_ae_title: MoveAeTitle = MOVE_AE_TITLE,
    move_port: MovePort = MOVE_PORT,
    rate: StudyRate = STUDIES_A_MINUTE,
    request_rate: RequestRate = REQUESTS_A_SECOND,
    skip_unreadable: Annotated[
        bool, typer.Option("--skip-unreadable", help="Leave out patients who cannot be read.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count: fetch no CT, and make no folder.")
    ] = False,
) -> None:
    """Gather CTs with their labels or contours, or patients' survival. Repeat it to resume."""
    from pydantic import TypeAdapter, ValidationError

    from node.cohort.request import ChosenPatients, CohortRequest, PatientSelection, task_named
    from node.config.dicom import AeTitle
    from node.registry.model_info import SURVIVAL

    name = task.strip().lower()
    named = None if name in (SEGMENTATION, SURVIVAL) else task_named(task)
    if named is None:
        _refuse(
            task, target=target, labels=labels, clinical_labels=clinical_labels, classes=classes
        )
    if name == SEGMENTATION or labels:
        _refuse("--labels" if labels else task, review_sheet=review_sheet, reviewed=reviewed)
    if name != SEGMENTATION:
        _refuse(task, roi=roi, absent_if_missing=absent_if_missing, approved_only=approved_only)
    if name == SURVIVAL:
        _refuse(task, archive=archive, retrieve=retrieve)
    else:
        _refuse(task, deaths_complete=deaths_complete)
    if review_sheet and not dry_run:
        raise HyoidError("Give --review-sheet with --dry-run, and build once it is filled in.")
    if out is None and not dry_run:
        raise HyoidError("Give --out a new folder, or --dry-run.")
    try:
        move_to = TypeAdapter(AeTitle).validate_python(move_ae_title), move_port
    except ValidationError:
        raise HyoidError("--move-ae-title must be 1 to 16 ASCII characters.") from None
    days, folder = (_date(first_day), _date(last_day)), None if dry_run else out

    from node.cohort.building import BuildOptions, build_cohort
    from node.cohort.contoured_building import ContourRequest, build_contoured

    options = BuildOptions(
        archive, retrieve, move_to, rate, request_rate, skip_unreadable, reviewed, review_sheet
    )
    if named:
        selection = PatientSelection(named, target, search, patients, labels, bulk)
        request = CohortRequest(selection, *days, clinical_labels, classes)
        print(build_cohort(*open_node(config), request, options, folder))
    elif name == SURVIVAL:
        from node.cohort.survival_building import SurvivalRequest, build_survival

        followed = SurvivalRequest(ChosenPatients(search, patients, bulk), *days, deaths_complete)
        print(build_survival(*open_node(config), followed, options, folder))
    else:
        chosen = ChosenPatients(search, patients, bulk)
        contours = ContourRequest(chosen, *days, roi or [], absent_if_missing or [], approved_only)
        protect_standard_output()  # people type all sorts of things into the names of ROIs
        print(build_contoured(*open_node(config), contours, options, folder))


@app.command()
def show(cohort: Built, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Print how many patients were left out and why, and how many are in each class."""
    from node.cohort.folder import Folder
    from node.cohort.outcomes import flow_table

    folder = Folder.open(cohort, open_node(config)[1].key)
    ending = "in the cohort" if folder.is_finished else "in the cohort so far: it is not finished"
    print(flow_table(folder.terms, folder.outcomes(), ending))


@app.command()
def who(
    cohort: Built,
    config: ConfigOption = DEFAULT_CONFIG,
    search: Search = None,
    patients: Patients = None,
    bulk: Bulk = None,
    labels: Labels = None,
    request_rate: RequestRate = REQUESTS_A_SECOND,
) -> None:
    """Print each patient's real ID and outcome as CSV. The audit log records this."""
    from node.cohort.folder import Folder
    from node.cohort.naming import print_patients
    from node.cohort.request import ChosenPatients, PatientSelection, task_named
    from node.registry.model_info import SURVIVAL

    settings, store = open_node(config)
    folder = Folder.open(cohort, store.key)
    if (terms := folder.terms).task in (SEGMENTATION, SURVIVAL):
        _refuse(terms.task, labels=labels)
        chosen = ChosenPatients(search, patients, bulk)
    else:
        task = task_named(terms.task)
        chosen = PatientSelection(task, terms.target, search, patients, labels, bulk)
    protect_standard_output()
    print_patients(folder, chosen, settings, store, request_rate)


@app.command()
def export(
    cohort: Annotated[
        Path, typer.Argument(help="A cohort that was built for segmentation, or a table of masks.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, such as Dataset501_Neck.")
    ],
    config: ConfigOption = DEFAULT_CONFIG,
    structures: Annotated[str, typer.Option(metavar="A,B", help="Export only these.")] = "",
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="As for `hyoid train segmentation`.")
    ] = None,
    unencrypted: Annotated[
        bool, typer.Option("--unencrypted", help="Confirm that the scans are written in clear.")
    ] = False,
) -> None:
    """Write scans and masks as a raw dataset for nnU-Net v2. The audit log records this."""
    if not unencrypted:
        raise HyoidError(
            "An export holds patients' CTs with no encryption, and a CT of the head shows a face. "
            "If you may keep such files in that folder, give --unencrypted."
        )
    from node.training.context import NodeContext
    from node.training.nnunet_export import export_for_nnunet

    chosen = [each.strip() for each in structures.split(",") if each.strip()]
    settings, store = open_node(config)
    context = NodeContext(store, roi_names=settings.contours)
    print(export_for_nnunet(cohort, out, chosen, manifest, context))
