"""Workers that a study or a model kills or hangs."""

import os
import threading
import time

from node.storage import lifecycle
from node.storage.queues import jobs
from node.storage.reasons import Code, Reason
from node.storage.store import Store

KILLS, HANGS = "1.2.1", "1.2.2"
SPOILS = "1.2.4"
"""How the UID begins of a study after which the process fails every other."""
MODEL = "fragile"


def work_with_a_fatal_model(config, pipe):
    from node.analysis import loading
    from node.jobs import supervisor

    load = loading.load_model

    def load_poisoned(bundle, key):
        model = load(bundle, key)
        if bundle.manifest.name == MODEL:
            model.assess = lambda _: os.kill(os.getpid(), 9)
        return model

    loading.load_model = load_poisoned
    supervisor._work(config, pipe)


def work_with_a_slow_model(config, pipe):
    """The model runs until the data folder has a file named `finish`. It dies on study KILLS."""
    from node.analysis import loading, pacing
    from node.jobs import supervisor, worker

    load, run = loading.load_model, worker.Worker._run

    def load_slowed(bundle, key):
        model = load(bundle, key)
        if bundle.manifest.name == MODEL:
            model.assess = slowed(model.assess, (config.node.data_dir / "finish").exists)
        return model

    def run_or_die(self, job, pacer):
        return os.kill(os.getpid(), 9) if job.study_uid == KILLS else run(self, job, pacer)

    loading.load_model, worker.Worker._run, pacing.SLOW_SECONDS = load_slowed, run_or_die, 0
    supervisor._work(config, pipe)


def slowed(assess, is_done):
    import torch

    def assess_slowly(case):
        with torch.inference_mode():
            case.on_progress(0)
            while not is_done():
                time.sleep(0.05)
                case.on_progress(0.4)
        return assess(case)

    return assess_slowly


def work(config, pipe):
    """It loads no models, so it starts quickly."""
    store = Store.open(config.node)
    pipe.send(None)
    is_spoilt = False
    while True:
        job = jobs.read_job(store, *pipe.recv())
        if job.study_uid == KILLS:
            os.kill(os.getpid(), 9)
        if job.study_uid == HANGS:
            threading.Event().wait()
        if is_spoilt := is_spoilt or job.study_uid.startswith(SPOILS):
            jobs.record_failure(
                store, job.study_uid, Reason(Code.UNEXPECTED_ERROR), token=job.token
            )
        else:
            with store.database.writing() as session:
                lifecycle.conclude(session, job, lifecycle.AnalysisOutcome("skipped"))
        pipe.send(not is_spoilt)
