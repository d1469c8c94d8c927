"""The script that makes the manual's pictures."""

import re
from unittest import mock

import needs
from driving import fix_the_key
from paths import ROOT
from PIL import Image

from scripts import screenshots


def test_it_makes_each_picture_that_the_manual_shows(demo_bundles, tmp_path):
    needs.program("chromium")
    with (
        # The models are those that the tests have trained already, so the node needs their key.
        mock.patch("node.demo.run.train_demo_models", return_value=demo_bundles),
        mock.patch("node.demo.run.create_key_if_new", lambda n: fix_the_key(n.keys_dir.parent)),
    ):
        screenshots.make_pictures(tmp_path)
    manual = "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    shown = set(re.findall(r"images/((?:console-\w+|brief|demo|outline|heatmaps)\.png)", manual))
    assert {path.name for path in tmp_path.iterdir()} == shown
    for path in tmp_path.iterdir():
        with Image.open(path) as picture:
            assert len(picture.getcolors(2**24)) > 20, f"{path.name} is blank"
        assert path.stat().st_size < 300_000
