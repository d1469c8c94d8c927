"""A node that has 100,000 studies: what it costs when idle, `hyoid status`, and the console."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from functools import partial

import httpx

from models.errors import HyoidError
from node.admin import logins
from node.base.roles import UserRole
from node.bench.context import BenchContext
from node.bench.figures import BenchFigure, TimedRun, Timings
from node.bench.processes import HYOID_COMMAND, WatchedProcess
from node.bench.serving import BenchNode, result_receiver
from node.config.settings import load_config
from node.console.server import INDEX_POLL_SECONDS
from node.registry.installed import Registry
from scripts.benchmarks.comparing import interleaved
from scripts.benchmarks.many_studies import add_copies, uid_of

STUDIES = 100_000


def with_many_studies(
    context: BenchContext, count: int = STUDIES, idle_seconds: float = INDEX_POLL_SECONDS
) -> Iterator[BenchFigure]:
    with context.node(["staging"]) as node, result_receiver(node.pacs_port) as pacs:
        node.time_study(study := context.study(), pacs)
        add_copies(node.store, study.uid, count)
        with console_of(node) as console:
            for name, work in _work(node, console, count).items():
                timed = partial(_timed, work)
                first = timed().seconds
                (runs,) = interleaved(name, context.options.repeats, timed)
                note = f"The first time, it took {first:.2f} s."
                yield BenchFigure(
                    name=f"{count:,} studies: {name}", hyoid=Timings.of(runs), note=note
                )
        before = _processor_seconds(node)
        time.sleep(idle_seconds)
        used = _processor_seconds(node) - before
    yield BenchFigure(
        name=f"{count:,} studies: processor time in {idle_seconds:g} idle seconds",
        hyoid=Timings.of([TimedRun(used)]),
        note=f"That is {used / idle_seconds:.1%} of a core, for all of the node's processes.",
    )


@contextmanager
def console_of(node: BenchNode) -> Iterator[httpx.Client]:
    """An administrator's session."""
    logins.add(node.store, "benchmark", UserRole.ADMINISTRATOR, password := logins.new_password())
    url = load_config(node.config_path).console.url
    with httpx.Client(base_url=url, trust_env=False, timeout=120, follow_redirects=True) as client:

        def read_token(page: httpx.Response) -> None:
            if not (token := re.search(r'name="csrf-token" content="(\w+)"', page.text)):
                raise HyoidError("The console gave no page.")
            client.headers["X-CSRF-Token"] = token[1]

        read_token(client.get("/login"))
        form = {
            "name": "benchmark",
            "password": password,
            "csrf_token": client.headers["X-CSRF-Token"],
        }
        read_token(client.post("/login", data=form))
        yield client


def _work(node: BenchNode, console: httpx.Client, count: int) -> dict[str, Callable[[], object]]:
    first, last = (date.today() - timedelta(days) for days in (10, 0))
    days, version = (
        f"first={first}&last={last}",
        Registry(node.store).find("untrained-staging").version,
    )

    def status(*options: object) -> None:
        command = [*HYOID_COMMAND, "status", "--config", node.config_path, *options]
        with WatchedProcess("hyoid status", command) as process:
            process.finish()

    def page(path: str, expected: str, **form: str) -> None:
        reply = console.post(path, data=form) if form else console.get(path)
        if reply.is_error or reply.url.path == "/login" or expected not in reply.text:
            raise HyoidError(f"The console's {path} did not show what it should.")

    some, patient_id = count // 2, f"ID{count // 2:06}"
    return {
        "hyoid status": status,
        "hyoid status, held and by date": partial(status, "--state", "held", "--from", first),
        "the list": partial(page, "/studies", f"{count + 1:,}"),
        "the list, held and by date": partial(page, f"/studies?state=held&{days}", "Held"),
        "a search by ID": partial(page, "/studies/search", patient_id, text=patient_id),
        "a search that every name fits": partial(page, "/studies/search", "Given", text="given"),
        "the list by study date": partial(page, f"/studies?by=scanned&{days}", "Given"),
        "a study by accession": partial(page, f"/open?accession=A{some}", uid_of(some)),
        "the models": partial(page, "/models", version),
        "a model": partial(page, f"/models/{version}", "Drift"),
        "the connections": partial(page, "/connections", "Worked"),
        "the metrics": partial(page, "/metrics", "hyoid_studies"),
    }


def _timed(work: Callable[[], object]) -> TimedRun:
    began = time.monotonic()
    work()
    return TimedRun(time.monotonic() - began)


def _processor_seconds(node: BenchNode) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in node.process.with_children())
