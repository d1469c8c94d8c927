"""A worker that one study kills and another hangs. It loads no models, so it starts quickly."""

import os
import threading

from node.storage import jobs
from node.storage.store import Store

KILLS, HANGS = "1.2.1", "1.2.2"


def work(config, pipe):
    store = Store.open(config.node)
    while True:
        pipe.send(None)
        job = jobs.read_job(store, *pipe.recv())
        if job.study_uid == KILLS:
            os.kill(os.getpid(), 9)
        if job.study_uid == HANGS:
            threading.Event().wait()
        with store.ledger.writing() as session:
            jobs.conclude(session, job).outcome = "skipped"
