"""pyproject.toml and constraints.txt, against each other and against what is installed."""

import importlib
import os
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
AT_RUN_TIME = [Requirement(each) for each in (*PROJECT["dependencies"], *EXTRAS["cluster"])]
NOT_IMPORTED = {
    "node.storage.database.migrations.env",  # runs inside Alembic
}


def pins():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = (Requirement(line) for line in lines if not line.startswith("#"))
    return {each.name: Version(str(each.specifier).removeprefix("==")) for each in pinned}


def test_every_module_imports():
    paths = (path for top in ("models", "handlers", "node") for path in (ROOT / top).rglob("*.py"))
    names = {".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths}
    assert names > NOT_IMPORTED
    for name in sorted(names - NOT_IMPORTED):
        importlib.import_module(name.removesuffix(".__init__"))


def test_each_dependency_is_pinned_within_its_bounds():
    pinned = pins()
    for each in (*AT_RUN_TIME, *map(Requirement, EXTRAS["dev"])):
        if each.name != PROJECT["name"]:
            assert pinned[canonicalize_name(each.name)] in each.specifier, each


def test_the_pins_suit_any_build_of_torch():
    assert not [name for name in pins() if name.startswith(("nvidia-", "cuda-", "triton"))]
    assert not [pin for pin in pins().values() if pin.local]


def test_what_is_installed_meets_each_lower_bound():
    """A bound that cannot be installed, such as a yanked release, would otherwise go untried."""
    lowest = {
        each.name: Version(bound.version)
        for each in AT_RUN_TIME
        for bound in each.specifier
        if bound.operator in (">=", "==")
    }
    installed = {name: Version(Version(version(name)).public) for name in lowest}
    assert not [name for name in lowest if installed[name] < lowest[name]]
    if os.environ.get("HYOID_TEST_OLDEST"):
        assert installed == lowest
