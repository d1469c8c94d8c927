"""Small file systems that really fill, and a used node to put on them."""

import errno
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager

import needs
from driving import HYOID, write_config
from samples import tiny_scan
from stepped_node import SteppedNode

from models.shipped import shipped_bundle
from node.config.settings import load_config
from node.demo.peers import free_port
from node.storage.store import Store

STUDIES = ("1.2.1", "1.2.2", "1.2.3")


class Disk:
    def __init__(self, path):
        self.path = path

    @property
    def free(self):
        return shutil.disk_usage(self.path).free

    def fill(self, leaving=0):
        """As another program would."""
        with (self.path / f"filler-{uuid.uuid4().hex}").open("wb", buffering=0) as file:
            while room := max(0, self.free - leaving):
                file.write(bytes(min(room, 2**20)))
        assert self.free <= leaving

    def use_every_inode(self):
        try:
            while True:
                (self.path / f"filler-{uuid.uuid4().hex}").touch()
        except OSError as error:
            assert error.errno == errno.ENOSPC

    def make_room(self):
        for each in self.path.glob("filler-*"):
            each.unlink()

    def make_read_only(self):
        needs.mount("-o", "remount,ro", self.path)
        assert os.statvfs(self.path).f_flag & os.ST_RDONLY


@contextmanager
def small_disk(path, megabytes=24):
    path.mkdir()
    options = f"size={megabytes}m,nr_inodes=200,mode=700,uid={os.getuid()}"
    unmount = needs.mount("-t", "tmpfs", "-o", options, "tmpfs", path)
    try:
        yield Disk(path)
    finally:
        subprocess.run(unmount, check=True)


def used_node(folder, node=""):
    """Stopped, with three skipped studies of 0.3 MB each and an installed model."""
    with SteppedNode(folder, names=["research"], node=node) as stepped:
        stepped.registry.install(shipped_bundle("survival-oral"))
        for uid in STUDIES:
            images = tiny_scan(3, StudyInstanceUID=uid)
            for image in images:
                image.add_new("ICCProfile", "OB", bytes(100_000))
            stepped.send(images)
        stepped.go_on()
    stepped.store.database.close()
    with closing(Store.open(stepped.config.node).database) as database:
        database.drop_what_was_overwritten()
    return folder


def copy_of(used, folder, data_dir, extra=""):
    """Gives the settings of a node in `folder` whose data are in `data_dir`."""
    node = f'data_dir = "{data_dir}"'
    config = write_config(folder, free_port(), extra=extra, node=node)
    shutil.copytree(used / "keys", folder / "keys")
    shutil.copytree(used / "data", data_dir, ignore=shutil.ignore_patterns("*-wal", "*-shm"))
    return config


@contextmanager
def opened(config):
    with closing((store := Store.open(load_config(config).node)).database):
        yield store


def crash_after_adding(config, study_uid):
    """The study is then committed, but only in the write-ahead log."""
    code = (
        "import os, sqlite3, sys; database = sqlite3.connect(sys.argv[1], isolation_level=None);"
        "database.execute('CREATE TEMP TABLE one AS SELECT * FROM studies LIMIT 1');"
        "database.execute('UPDATE one SET uid = ?, sealed_results = NULL', sys.argv[2:]);"
        "database.execute('INSERT INTO studies SELECT * FROM one'); os._exit(0)"
    )
    path = load_config(config).node.data_dir / "ledger.sqlite"
    subprocess.run([sys.executable, "-c", code, path, study_uid], check=True)
    assert path.with_name("ledger.sqlite-wal").stat().st_size


def run(config, *arguments, fails=False, **options):
    """In a process of its own, as a user does. Gives all that it printed."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    done = subprocess.run([HYOID, *arguments, "--config", config], timeout=120, **options)
    said = (done.stdout or "") + done.stderr
    assert done.returncode == int(fails), said
    assert "Traceback" not in said and 'File "' not in said, said
    return said
