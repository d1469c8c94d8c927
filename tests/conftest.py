import fcntl
import os
import tarfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import driving
import medplum_peer
import needs
import pytest
import servers
from driving import hyoid
from samples import nose_table, phantom, save_nifti
from stepped_node import SteppedNode

from handlers.geometry.images import Scan
from handlers.kinds.locator.locating import locate
from models.bundle import Bundle
from models.locator.locator import Locator
from models.shipped import shipped_bundle
from node.analysis.loading import load_model
from node.demo.scanner import scan
from node.demo.training import train_demo_models
from node.storage.keys import SiteKey
from node.storage.store import Store

SLOWEST_FILES = (
    "crashes",
    "machines",
    "clock",
    "story",
    "staging",
    "soak",
    "installed",
    "orthanc",
    "train_and_evaluate",
    "locator",
)
SLOW = (
    "handlers/kinds/test_survival_order",
    "interop/",
    "models/test_fast_paths",
    "models/test_locator",
    "models/test_networks",
    "node/analysis/test_isolation",
    "node/analysis/test_series_site",
    "node/base/test_private_files",
    "node/bench/",
    "node/console/test_connections",
    "node/console/test_true_states",
    "node/console/test_users",
    "node/console/test_studies",
    "node/console/test_what_is_kept",
    "node/delivery/",
    "node/dicom/test_deadlines",
    "node/fhir/test_vendors",
    "node/ingest/test_awkward_senders",
    "node/jobs/test_waiting",
    "node/registry/test_approval",
    "node/service/",
    "node/storage/test_full_and_read_only_disks",
    "node/training/test_recalibration",
    "node/training/test_train_and_evaluate",
)
"""Most tests under these paths run whole studies, train a model or start other programs."""
SLOW_FIXTURES = {"demo_bundles", "nose_bundle", "staging_bundle", "real_ct", "postgres"}


def pytest_addoption(parser):
    parser.addoption(
        "--postgresql", action="store_true", help="ledgers there; a few tests need SQLite"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the slow tests. Long files go first, so that no worker is left with one at the end."""
    for item in items:
        is_listed = item.nodeid.removeprefix("tests/").startswith(SLOW)
        if is_listed or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    ranks = {f"test_{name}.py": rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="module")
def medplum():
    with medplum_peer.serving() as url:
        yield url


@pytest.fixture(scope="session", autouse=True)
def databases(request):
    if request.config.getoption("--postgresql"):
        server = request.getfixturevalue("postgres")
        driving.new_database_url = cache(lambda _: server.new_database())
        Store.open.__func__.__defaults__ = (True, True)  # begun unasked, as one in SQLite is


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


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        # The weights that timm downloads stay where they are.
        hub = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache") / Path("huggingface")
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(hub)))
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder


@pytest.fixture(scope="session")
def demo_bundles(locator, key, tmp_path_factory):
    """Trained once for all of a run's workers, or for all runs that set HYOID_TEST_BUNDLES."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own) / "demo-bundles"
    folder = Path(os.environ.get("HYOID_TEST_BUNDLES", folder))
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            for task, bundle in train_demo_models(locator, key).items():
                bundle.write(folder / task)
    return {each.name: Bundle.read(each) for each in sorted(folder.iterdir())}


@pytest.fixture(scope="session")
def demo_handlers(demo_bundles, key):
    return {task: load_model(bundle, key) for task, bundle in demo_bundles.items()}


@pytest.fixture(scope="session")
def neck(locator):
    volume = phantom().volume()
    return Scan(volume, locate(volume, locator))


@pytest.fixture(scope="session")
def nose_cohort(tmp_path_factory):
    """Two photographs of each of 30 patients, from three sites."""
    return nose_table(tmp_path_factory.mktemp("noses"), range(30))


@pytest.fixture(scope="session")
def nose_bundle(nose_cohort):
    out = nose_cohort.with_name("nose")
    hyoid("train", "endoscopy", "--cohort", nose_cohort, "--out", out, "--backbone", "small")
    return out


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
def images():
    return scan(phantom().ct)


@pytest.fixture
def lone_node(tmp_path):
    """Makes one whose one destination is also its sender's archive."""
    with ExitStack() as stack:
        yield lambda extra="", **options: stack.enter_context(
            SteppedNode(tmp_path / "lone", extra, ["research"], **options)
        )


@pytest.fixture
def node(tmp_path):
    with SteppedNode(tmp_path / "node") as stepped:
        yield stepped
