"""DCMTK encodes a CT and sends it in each transfer syntax."""

import os
import subprocess
from functools import partial

import needs
import numpy as np
import pytest
from ct_forms import DCMTK_ENCODERS, by_dcmtk, by_pydicom, multi_frame, slices_in, stored_as
from driving import wait_for
from pydicom import uid
from samples import phantom
from stepped_node import SteppedNode

from node.demo.scanner import scan
from node.imaging.reading import DicomFile
from node.storage.queues import jobs

PROFILE = """
[[TransferSyntaxes]]
[Only]
TransferSyntax1 = {syntax}
[[PresentationContexts]]
[Only]
PresentationContext1 = CTImageStorage\\Only
PresentationContext2 = EnhancedCTImageStorage\\Only
[[Profiles]]
[Only]
PresentationContexts = Only
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with SteppedNode(tmp_path_factory.mktemp("dcmtk") / "node") as stepped:
        yield stepped


@pytest.mark.parametrize(
    "syntax", [*DCMTK_ENCODERS, uid.JPEG2000Lossless], ids=lambda syntax: syntax.keyword
)
def test_storescu_in_each_syntax_gives_the_uncompressed_volume(node, tmp_path, syntax):
    ct = phantom().ct
    ct = ct.with_values(ct.values[30:40, 40:104, 30:110])
    assert ct.values.min() < 0 < ct.values.max()
    studies = [
        stored_as(scan(ct), 12, is_signed=False),
        [multi_frame(stored_as(scan(ct), 16, is_signed=True))],
        [multi_frame(stored_as(scan(ct), 12, is_signed=True))],
    ]
    paths = []
    for image in (image for study in studies for image in study):
        paths.append(tmp_path / f"{len(paths)}.dcm")
        paths[-1].write_bytes(
            by_dcmtk(image, tmp_path, *DCMTK_ENCODERS[syntax])
            if syntax in DCMTK_ENCODERS
            else by_pydicom(image, syntax)
        )

    # Given any choice, storescu would convert to the syntax that the node prefers.
    (tmp_path / "profile").write_text(PROFILE.format(syntax=syntax))
    options = ["-aet", "PACS", "-aec", "HYOID", "-xf", tmp_path / "profile", "Only"]
    subprocess.run(
        [needs.program("storescu"), *options, "127.0.0.1", str(node.config.node.port), *paths],
        env=os.environ | {"TCP_NODELAY": "1"},
        check=True,
    )
    wait_for(lambda: not node.open_associations())

    for study in studies:
        job = jobs.read_job(node.store, study[0].StudyInstanceUID)
        files = [DicomFile(partial(node.store.spool.read, at)) for at in job.locations]
        assert {file.header.file_meta.TransferSyntaxUID for file in files} == {syntax}
        np.testing.assert_array_equal(slices_in(files), ct.values)
