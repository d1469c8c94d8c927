"""The checks of `hyoid check`. Each failure says how to fix it."""

import socket
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from models.errors import HyoidError
from node.admin import logins
from node.admin.certificates import expiries, tls_context
from node.admin.cluster_checks import cluster_checks
from node.admin.ehr_checks import check_chart, check_server
from node.admin.heartbeat import is_beating_here
from node.admin.oidc import OidcClient
from node.config.console import OidcSection
from node.config.destinations import Destination
from node.config.sections import is_loopback
from node.config.settings import Config
from node.delivery import messages
from node.delivery.pacs_queries import NO_PACS, PacsQueries, peer_for
from node.delivery.worker import send_samples
from node.dicom import tls
from node.registry.installed import Registry
from node.registry.model_info import ModelInfo
from node.storage.queues import deliveries
from node.storage.store import Store

RENEW_WITHIN = timedelta(days=14)


@dataclass(frozen=True)
class CheckResult:
    """One line of the output of `hyoid check`."""

    subject: str
    passed: bool
    detail: str


Check = tuple[str, Callable[[], str]]
"""A subject, and a function that returns what it found or raises HyoidError."""


def run_checks(
    config: Config, store: Store, send_test: bool = False, patient_id: str | None = None
) -> Iterator[CheckResult]:
    yield from map(run_check, checks_for(config, store, is_beating_here(config.node), send_test))
    if patient_id is not None:
        for feature, is_supported, found in check_chart(config.fhir, store, patient_id.strip()):
            yield CheckResult(f"EHR, {feature}", is_supported, found)


def run_check(check: Check) -> CheckResult:
    subject, test = check
    try:
        return CheckResult(subject, True, test())
    except HyoidError as fault:
        return CheckResult(subject, False, str(fault))


def checks_for(
    config: Config, store: Store, is_running: bool, send_test: bool = False
) -> list[Check]:
    """With `is_running`, ports that are in use are the node's own and are not a failure."""
    checks: list[Check] = [
        ("listener", partial(_listener, config, is_running)),
        *cluster_checks(config.node, store),
        ("routes", partial(_routes, config, store)),
        ("console", partial(_console, config, store, is_running)),
    ]
    if oidc := config.console.oidc:
        checks.append(("login service", partial(_login_service, oidc, store)))
    for setting, expiry in expiries(config).items():
        checks.append((f"certificate {setting}", partial(_certificate, expiry)))
    for each in config.destinations:
        checks.append((f"destination {each.name}", partial(_destination, config, store, each)))
    for each in config.destinations if send_test else ():
        checks.append((f"test results to {each.name}", partial(send_samples, config, store, each)))
    checks.append(("FHIR", partial(check_server, config.fhir)))
    checks += [(f"model {m.name}", partial(_model, store, m)) for m in Registry(store).running()]
    return [*checks, ("disk", partial(_disk, config, store)), ("device", _device)]


def _listener(config: Config, is_running: bool) -> str:
    where = f"{' and '.join(config.called_ae_titles)} at {config.addresses}"
    if config.tls:
        tls.server_context(config.tls)
    if is_running:
        return f"running as {where}"
    for port, has_tls in config.ports.items():
        if fault := why_unusable(config.node.host, port):
            raise HyoidError(f"{fault}; change node.host or {'tls' if has_tls else 'node'}.port")
    return f"can listen as {where}"


def _console(config: Config, store: Store, is_running: bool) -> str:
    tls_context(config.console)
    lack = "" if logins.users(store) else "; it has no login: run `hyoid init DIR` again"
    return _console_port(config, is_running) + lack


def _login_service(settings: OidcSection, store: Store) -> str:
    answers, name = OidcClient(settings, store.key).check(), settings.emergency_login
    if not ((user := logins.user_named(store, name)) and user.is_administrator):
        raise HyoidError(
            f"no administrator's login is named {name}, so nobody can get in if the service is "
            f"down; run `hyoid users add {name} --role administrator`"
        )
    return f"{answers}; the emergency login is {name}"


def _console_port(config: Config, is_running: bool) -> str:
    """The node can run without its console, so a busy port is reported but is not a failure."""
    host, port = config.console.host, config.console.port
    if port in config.ports:
        return "is off, because DICOM uses the same port; change console.port"
    fault = why_unusable(host, port)
    if is_running:
        return f"port {port} is open" if fault else "is off; see the log"
    if fault:
        return f"will be off ({fault}); change console.port"
    return f"can listen at {host}:{port}"


def why_unusable(host: str, port: int) -> str | None:
    """Why this process cannot listen at the address, or None if it can."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        return error.strerror
    return None


def _certificate(expiry: datetime | None) -> str:
    if expiry is None:
        raise HyoidError("it cannot be read as PEM; check the path")
    if (left := expiry - datetime.now(UTC)) < RENEW_WITHIN:
        ends = "expires" if left > timedelta() else "expired"
        raise HyoidError(f"it {ends} on {expiry:%Y-%m-%d}; renew it")
    return f"valid until {expiry:%Y-%m-%d}"


def _routes(config: Config, store: Store) -> str:
    if gone := deliveries.mark_stranded(store, [each.name for each in config.destinations]):
        raise HyoidError(gone[0])
    if not config.sources:
        raise HyoidError("no sender is allowed; add the PACS under [[sources]]")
    if not config.destinations:
        raise HyoidError("results have nowhere to go; add the PACS under [[destinations]]")
    remote = [host for source in config.sources for host in source.host if not is_loopback(host)]
    if remote and is_loopback(config.node.host):
        raise HyoidError(
            f"{remote[0]} is a source, but the node listens only on this machine; "
            'set node.host to its network address, or to "0.0.0.0"'
        )
    senders = dict.fromkeys(source.ae_title for source in config.sources)
    unasked = (
        f"; the patient's identity is not rechecked with the sender {each}, as {NO_PACS}"
        for each in senders
        if not config.pacs_of(each)
    )
    return f"accepts {', '.join(senders)}{''.join(unasked)}"


def _destination(config: Config, store: Store, destination: Destination) -> str:
    kind = "research" if destination.research else "clinical"
    survival = "; gets survival" if destination.prognosis else ""
    if not destination.is_pacs:
        return f"{messages.peer_for(config, destination).check()} ({kind}{survival})"
    accepts = peer_for(config, destination).check()
    try:
        why = PacsQueries(config, store).why_never_asked(destination)
    except HyoidError as error:
        raise HyoidError(
            f"results will wait, because the patient's identity cannot be rechecked: {error} "
            "(or set query = false for this destination, to skip the recheck)"
        ) from error
    not_rechecked = f"the patient's identity is not rechecked with it, as {why}"
    queries = not_rechecked if why else "answers queries"
    return f"{accepts} ({kind}{survival}); {queries}"


def _model(store: Store, model: ModelInfo) -> str:
    from node.analysis.loading import load_given  # imports torch, which is slow

    load_given(Registry(store).bundle(model), store.key)
    return f"{model.version} loads ({', '.join(filter(None, (model.state, model.note)))})"


def _disk(config: Config, store: Store) -> str:
    try:
        tempfile.TemporaryFile(dir=store.folder).close()
    except OSError as error:
        raise HyoidError(f"{store.folder}: {error.strerror}; let this user write there") from error
    if (free := store.free_bytes()) < config.limits.free_megabytes << 20:
        raise HyoidError(
            f"only {free >> 20} MiB is free in {store.folder}, so senders are refused "
            "(limits.free_megabytes); make room"
        )
    return f"{free / 2**30:.0f} GiB free in {store.folder}"


def _device() -> str:
    import torch

    from models.device import best_device, gpu_fault

    if fault := gpu_fault():
        raise HyoidError(fault)
    if best_device().type == "cuda":
        return f"CUDA, {torch.cuda.get_device_name()}"
    return f"CPU, {torch.get_num_threads()} threads"
