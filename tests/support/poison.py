"""A worker that one study kills and another hangs. It loads no models, so it starts quickly."""

import os
import threading

from node.storage import jobs
from node.storage.store import Store

KILLS, HANGS = "1.2.1", "1.2.2"
SPOILS = "1.2.4"
"""How the UID begins of a study after which the process fails every other."""


def work(config, pipe):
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
            jobs.record_failure(store, job.study_uid, "a CUDA error", token=job.token)
        else:
            with store.ledger.writing() as session:
                jobs.conclude(session, job).outcome = "skipped"
        pipe.send(not is_spoilt)
