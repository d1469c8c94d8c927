import tarfile

import needs
import pytest
from driving import hyoid
from samples import phantom, save_nifti
from stepped_node import SteppedNode

from models.locator.locator import Locator
from models.shipped import shipped_bundle
from node.demo.model import train_demo_model
from node.storage.keys import SiteKey


@pytest.fixture(scope="session")
def locator():
    return Locator.load(shipped_bundle("locator"))


@pytest.fixture(scope="session")
def real_ct(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ct")

    def unpacked(name):
        if not (folder / name).exists():
            with tarfile.open(needs.data(f"ct/{name}.tar.xz")) as archive:
                archive.extractall(folder, filter="data")
        return folder / name

    return unpacked


@pytest.fixture(scope="session")
def key():
    return SiteKey(bytes(range(32)))


@pytest.fixture(scope="session")
def demo_bundle(locator, key):
    return train_demo_model(locator, key)


@pytest.fixture(scope="session")
def phantom_cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    rows = ["patient_id,path,label,ajcc_edition"]
    for seed in range(6):
        label = ("T1", "T3")[seed % 2]
        save_nifti(phantom(seed, label).ct, folder / f"{seed}.nii")
        rows.append(f"p{seed},{seed}.nii,{label},8")
    (folder / "cohort.csv").write_text("\n".join(rows))
    return folder / "cohort.csv"


@pytest.fixture(scope="session")
def staging_bundle(phantom_cohort):
    """Barely trained: for tests of where results go, not of what they say."""
    out = phantom_cohort.with_name("throat")
    hyoid("train", "staging", "--cohort", phantom_cohort, "--out", out, "--epochs", 2)
    return out


@pytest.fixture
def node(tmp_path):
    with SteppedNode(tmp_path / "node") as stepped:
        yield stepped
