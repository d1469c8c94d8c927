"""`hyoid models import`: what is read, what is written and what is said."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, create_model

from models.bundle import CARD, Bundle, name_from, require_free
from models.errors import HyoidError
from node.config.toml_files import read_toml, validated
from node.importing.classifier_manifest import ClassifierManifest
from node.importing.classifiers import classifier_bundle
from node.importing.conversion import ConvertedSegmenter
from node.importing.manifest import SegmenterManifest
from node.importing.segmenters import segmenter_bundle
from node.importing.sources import Framework, framework_of, hashes_of


def import_model(source: Path, manifest_path: Path, out: Path) -> None:
    out = out if out.name else out.resolve()
    require_free(out)
    framework = framework_of(source)
    written = read_toml(manifest_path, "Give --manifest the TOML file that describes the model.")
    for other in set(Framework) - {framework}:
        if other in written:
            raise HyoidError(
                f"{manifest_path} has a table [{other}], but the options for {source} go under "
                f"[{framework}]. Rename or remove that table."
            )
    convert = _classifier if {"question", "classes"} & set(written) else _segmenter
    bundle = convert(source, framework, written, manifest_path, name_from(out))
    bundle.write(out)
    folder = shlex.quote(str(out))
    site = "".join(f" --site {shlex.quote(each)}" for each in bundle.manifest.settings["sites"][:1])
    print(bundle.contents[CARD].decode())
    print(f"Wrote {out}, whose SHA-256 is {bundle.sha256}")
    print(f"Next, try it on one study: hyoid analyze STUDY --model {folder}{site} --out RESULTS")
    print(f"Then add it to a node, as shadow: hyoid models install {folder}")


def _segmenter(
    source: Path, framework: Framework, written: dict[str, Any], path: Path, name: str
) -> Bundle:
    importer, options = _importer_for(framework)
    table: dict[str, Any] = {framework.value: (options, ...)}
    schema = create_model("FullManifest", __base__=SegmenterManifest, **table)
    # With an empty table, the error names each option that this framework needs.
    manifest = validated(schema, {framework.value: {}} | written, path)
    converted = importer(source, getattr(manifest, framework))
    return segmenter_bundle(converted, manifest, name, source_hashes=hashes_of(source))


def _importer_for(
    framework: Framework,
) -> tuple[Callable[[Path, Any], ConvertedSegmenter], type[BaseModel]]:
    """Each framework takes seconds to load, so only the one that is needed is imported."""
    if framework == Framework.NNUNET:
        from node.importing import nnunet

        return nnunet.convert, nnunet.NnUnetOptions
    if framework == Framework.MONAI:
        from node.importing import monai_bundle

        return monai_bundle.convert, monai_bundle.MonaiOptions

    from node.importing import onnx_segmenter

    return onnx_segmenter.convert, onnx_segmenter.OnnxOptions


def _classifier(
    source: Path, framework: Framework, written: dict[str, Any], path: Path, name: str
) -> Bundle:
    if framework != Framework.ONNX:
        raise HyoidError(
            f"{path} describes a classifier, which Hyoid imports only from an ONNX file. "
            "Export the network of a MONAI classification bundle as ONNX, and describe its "
            "preparation under [input]."
        )
    manifest = validated(ClassifierManifest, written, path)
    return classifier_bundle(source, manifest, name)
