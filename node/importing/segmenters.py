"""Joins a converted segmenter and its manifest into a bundle that has been seen to run."""

from collections.abc import Mapping

from handlers.kinds.common.cards import render
from models.bundle import CARD, IMPORTED_FORMAT, Bundle, Manifest
from models.errors import HyoidError
from models.segmenter.segmenter import Segmenter
from models.segmenter.settings import SEGMENTATION, Label, Role, SegmenterSettings
from node.config.manifest import under_own_names
from node.importing.conversion import ConvertedSegmenter
from node.importing.manifest import SegmenterManifest
from node.importing.sample_check import SampleMismatchError, SampleResult, check_sample
from node.importing.trial_run import (
    refused_if_it_fails,
    require_room_for_a_neck,
    try_on_a_phantom,
)

HOW_TO_FIND_THE_ORIENTATION = (
    "To find it, run this on a few of the CTs that the model was trained on:\n"
    '  python -c "import nibabel, sys; '
    'print(nibabel.aff2axcodes(nibabel.load(sys.argv[1]).affine))" CT.nii.gz\n'
    "Each letter says where an axis points to. ITK and ITK-SNAP name where it comes from, so their "
    'letters mean the opposite: ITK-SNAP\'s "RAI" is "LPS" here.'
)


def segmenter_bundle(
    converted: ConvertedSegmenter,
    manifest: SegmenterManifest,
    name: str,
    source_hashes: Mapping[str, str] | None = None,
) -> Bundle:
    """It holds no date and no path, so the same model and manifest give the same hash."""
    settings = SegmenterSettings(
        title=manifest.title,
        sites=manifest.sites,
        region=manifest.region,
        labels=_reported_labels(converted, manifest),
        contrast=manifest.contrast,
        performance=manifest.performance,
        orientation=_orientation(converted, manifest),
        pipeline=converted.pipeline,
        plan=converted.plan,
    )
    described = Manifest(
        format=IMPORTED_FORMAT,
        name=name,
        task=SEGMENTATION,
        trained_on=None,
        settings=settings.model_dump(mode="json"),
        evaluation={},
    )
    sample = _tried(Bundle(described, converted.files), converted, manifest)
    reported = {label.name for label in settings.labels}
    card = render(
        "imported-segmenter-card.md",
        bundle=described,
        manifest=manifest,
        settings=settings,
        converted=converted,
        is_for_cancer=any(label.role != Role.ANATOMY for label in settings.labels),
        not_reported=[each for each in converted.labels if each not in reported],
        sample=sample,
        hashes=source_hashes or {},
    )
    return Bundle.assemble(described, {**converted.files, CARD: card.encode()})


def _tried(
    draft: Bundle, converted: ConvertedSegmenter, manifest: SegmenterManifest
) -> SampleResult | None:
    with refused_if_it_fails():
        loaded = Segmenter.load(draft)
        # Neither a phantom nor every sample has a neck that can be located.
        segmenter = Segmenter(
            loaded.settings.model_copy(update={"region": "scan"}), loaded.pipeline
        )
        require_room_for_a_neck(segmenter)
        if manifest.sample is None:
            try_on_a_phantom(segmenter)
            return None
        try:
            return check_sample(segmenter, manifest.sample)
        except SampleMismatchError as error:
            advice = (
                "Check that sample.expected is what the model's own software gives for sample.ct, "
                "with the same folds and settings."
            )
            if converted.orientation is None:
                advice = (
                    f'The likeliest cause is orientation = "{manifest.orientation}". '
                    f"{HOW_TO_FIND_THE_ORIENTATION}\n{advice}"
                )
            raise HyoidError(f"{error}\n{advice}") from error


def _reported_labels(
    converted: ConvertedSegmenter, manifest: SegmenterManifest
) -> tuple[Label, ...]:
    """Under the model's own spelling, and in the model's own order."""
    known = f"The model's labels are: {', '.join(map(repr, converted.labels))}."
    if not manifest.labels:
        raise HyoidError(
            "The manifest has no [labels]. Add that table, and give each label that should be "
            f'reported the role "primary", "node" or "anatomy". {known}'
        )
    roles = under_own_names(manifest.labels, converted.labels, "model")
    return tuple(
        Label(name=name, role=roles[name], numbers=numbers)
        for name, numbers in converted.labels.items()
        if name in roles
    )


def _orientation(converted: ConvertedSegmenter, manifest: SegmenterManifest) -> str:
    fixed, stated = converted.orientation, manifest.orientation
    if fixed and stated and fixed != stated:
        raise HyoidError(
            f'The manifest says orientation = "{stated}", but the model\'s own files fix it as '
            f'"{fixed}". Remove `orientation` from the manifest.'
        )
    if orientation := fixed or stated:
        return orientation
    raise HyoidError(
        "The model's files do not say how its training CTs were stored, so Hyoid cannot tell "
        "which side is left. Add `orientation` at the top of the manifest, such as orientation = "
        f'"LPS". {HOW_TO_FIND_THE_ORIENTATION}'
    )
