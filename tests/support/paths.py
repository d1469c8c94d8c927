"""Where the tests find the files of the repository."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored"
