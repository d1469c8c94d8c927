"""The models that a node has, and the state of each. Imports no torch."""

import hmac
import json
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from models.bundle import CARD, MANIFEST, Bundle, Manifest, read_file
from models.errors import HyoidError
from models.shipped import SHIPPED_SHA256, shipped_bundle, shipped_with_hash
from node.config.settings import Config
from node.registry import approvals
from node.registry.approvals import OVERRIDDEN, Approval
from node.registry.evidence import latest_calibration, latest_test
from node.registry.locators import (
    RETIRED,
    WITHDRAWN,
    Locators,
    is_shipped_locator,
    shipped_locators,
)
from node.registry.model_info import BUILT_IN, IS_SHIPPED, LOCATOR, SURVIVAL, ModelInfo, ModelState
from node.storage import audit, faults
from node.storage.database.schema import InstalledModel
from node.storage.store import MODELS_FOLDER, Store

SHIPPED_LOCATOR = shipped_locators()[0]
SHIPPED_SURVIVAL = tuple(
    ModelInfo(name, SURVIVAL, sha256, ModelState.SHADOW, IS_SHIPPED)
    for name, sha256 in SHIPPED_SHA256.items()
    if name not in (LOCATOR, *BUILT_IN)
)
SHIPPED_CONTOURS, SHIPPED_BRIEF = (
    ModelInfo(name, name, SHIPPED_SHA256[name], ModelState.SHADOW, IS_SHIPPED) for name in BUILT_IN
)
SHIPPED = (SHIPPED_LOCATOR, *SHIPPED_SURVIVAL, SHIPPED_CONTOURS, SHIPPED_BRIEF)
AUDITED = {"evidence", "override", "review_on"}


def open_bundle(name_or_path: str | Path) -> Bundle:
    """Opens a bundle that a user names. A demo model is refused."""
    if str(name_or_path) in SHIPPED_SHA256 and not Path(name_or_path).exists():
        return shipped_bundle(str(name_or_path))
    bundle = Bundle.read(Path(name_or_path))
    if bundle.manifest.demo:
        raise HyoidError(
            f"{name_or_path} is a demo model, trained on phantoms: it runs only inside "
            "`hyoid demo`. Train a model on real patients with `hyoid train`."
        )
    return bundle


def bundle_named(name: str, store: Store | None) -> Bundle:
    """Opens a folder, or else the installed or shipped model of that name."""
    if store and not Path(name).exists():
        registry = Registry(store)
        if registry.named(name):
            return registry.bundle(registry.find(name))
    return open_bundle(name)


def describe(bundle: Bundle, state: ModelState) -> ModelInfo:
    return ModelInfo(bundle.manifest.name, bundle.manifest.task, bundle.sha256, state)


class Registry:
    """Lists, installs, approves and retires a node's models."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def models(self) -> list[ModelInfo]:
        """The current locator comes first. Earlier ones that still serve a model come last."""
        with self._store.database.reading() as session:
            rows = self._rows(session)
            locators = Locators(rows)
            others = [self._info(session, row, locators) for row in rows if row.task != LOCATOR]
            others += [each for each in SHIPPED[1:] if all(r.name != each.name for r in rows)]
            failures = faults.standing(session)
        others = [self._with_latest_test(self._with_calibration(each)) for each in others]
        current, *earlier = _listed_locators(rows, locators, others)
        listed = (current, *others, *earlier)
        return [replace(each, failure=failures.get(each.sha256, "")) for each in listed]

    def locator(self) -> ModelInfo:
        """The current one: that of shadow models, new evaluations and new approvals."""
        return self._locators().current

    def last_locator_of(self, model: ModelInfo) -> ModelInfo | None:
        """The one that it was last approved with, if that can still be used."""
        with self._store.database.reading() as session:
            row = session.get(InstalledModel, model.sha256)
            return Locators(self._rows(session)).of(row) if row else None

    def running(self) -> list[ModelInfo]:
        return [each for each in self.models() if each.state != ModelState.RETIRED]

    def bundle(self, model: ModelInfo) -> Bundle:
        if shipped := shipped_with_hash(model.sha256):
            return shipped
        bundle = open_bundle(self._folder(model.sha256))
        if bundle.sha256 != model.sha256:
            raise HyoidError(f"The model {model.name} was changed after it was installed.")
        return bundle

    def manifest(self, model: ModelInfo) -> Manifest:
        return Manifest.model_validate_json(self._file(model, MANIFEST, model.sha256))

    def card(self, model: ModelInfo) -> str:
        return self._file(model, CARD, self.manifest(model).files[CARD]).decode()

    def _file(self, model: ModelInfo, name: str, sha256: str) -> bytes:
        if shipped := shipped_with_hash(model.sha256):
            return shipped.contents[name]
        return read_file(self._folder(model.sha256), name, sha256)

    def install(self, bundle: Bundle) -> ModelInfo:
        """Installs it as shadow. It replaces a shadow version of its name, or the locator."""
        manifest, is_locator = bundle.manifest, bundle.manifest.task == LOCATOR
        self._write(bundle)
        with self._store.database.writing() as session:
            if is_locator:
                self._keep_serving_locators(session, but=bundle.sha256)
            for row in self._rows(session):
                replaced = is_locator if row.task == LOCATOR else row.name == manifest.name
                if replaced and row.state == ModelState.SHADOW and row.sha256 != bundle.sha256:
                    self._retire(session, row)
            row = _row_for(session, describe(bundle, ModelState.SHADOW))
            if is_locator or row.state != ModelState.APPROVED:
                self._set_state(row, ModelState.SHADOW)
            session.add(row)
            faults.clear(session, row.sha256)
            self._audit(session, "model installed", row)
        return next(each for each in self.models() if each.sha256 == bundle.sha256)

    def _keep_serving_locators(self, session: Session, but: str) -> None:
        for locator in Locators(self._rows(session)).serving():
            if locator.sha256 != but:
                if locator.note == IS_SHIPPED:  # every row that is in use has its bundle
                    self._write(self.bundle(locator))
                self._set_state(row := _row_for(session, locator), ModelState.APPROVED)
                session.add(row)

    def _write(self, bundle: Bundle) -> None:
        folder = self._folder(bundle.sha256)
        shutil.rmtree(folder, ignore_errors=True)  # installing again repairs a damaged copy
        bundle.write(folder)

    def approve(self, chosen: ModelInfo, approval: Approval, locator: ModelInfo) -> ModelInfo:
        """Approves it with that locator, and retires any approved version of the same name."""
        self._keep_if_shipped(chosen)
        self.bundle(chosen)
        with self._store.database.writing() as session:
            rows = self._rows(session)
            if locator.sha256 not in Locators(rows).available:
                raise HyoidError("The locator has just been changed. Try the approval again.")
            for row in (row for row in rows if row.task != LOCATOR):
                if row.sha256 == chosen.sha256:
                    approvals.keep(session, self._store.key, row, approval)
                    row.approved_by, row.approved_at = approval.person, time.time()
                    row.approved_with_locator = locator.sha256
                    row.withdrawn_at = None
                    self._set_state(row, ModelState.APPROVED)
                    told = approval.model_dump(mode="json", include=AUDITED)
                    told |= {"approved_by": row.approved_by, "locator": row.approved_with_locator}
                    self._audit(session, "model approved", row, **told)
                elif row.name == chosen.name and row.state == ModelState.APPROVED:
                    self._retire(session, row)
        return self.find(chosen.sha256)

    def approvals(self, model: ModelInfo) -> list[Approval]:
        """Newest first."""
        with self._store.database.reading() as session:
            row = session.get(InstalledModel, model.sha256)
            return approvals.approvals_of(session, self._store.key, row) if row else []

    def retire(self, name: str, is_withdrawn: bool = False) -> ModelInfo:
        """Retiring a locator ends the approvals that rest on it."""
        chosen = self.find(name)
        self._keep_if_shipped(chosen)
        with self._store.database.writing() as session:
            row = session.get(InstalledModel, chosen.sha256)
            if chosen.task == LOCATOR:
                self._stop_using(session, chosen)
            if row and is_withdrawn:
                row.withdrawn_at = time.time()
            if row and row.state != ModelState.RETIRED:
                self._retire(session, row)
        return chosen

    def _stop_using(self, session: Session, locator: ModelInfo) -> None:
        current, shipped = Locators(self._rows(session)).current, shipped_locators()[0]
        if not locator.sha256 == current.sha256 == shipped.sha256:
            self._end_approvals(session, locator, RETIRED)
        elif (
            current.note == IS_SHIPPED
        ):  # otherwise it was installed by name, and goes on as shipped
            raise HyoidError("The shipped locator cannot be retired: every study needs one.")

    def approved_with(self, locator: ModelInfo) -> list[ModelInfo]:
        """The models that were approved with this locator, whether or not it is in use now."""
        rows = self._locators().approved_with(locator.sha256)
        return [ModelInfo(e.name, e.task, e.sha256, ModelState.APPROVED) for e in rows]

    def withdraw_approvals_with(self, locator: ModelInfo) -> None:
        """Makes the models that were approved with this locator shadow again."""
        with self._store.database.writing() as session:
            self._end_approvals(session, locator, WITHDRAWN)

    def _end_approvals(self, session: Session, locator: ModelInfo, why: str) -> None:
        """Retired versions lose the locator too, so that no rollback brings it back."""
        for row in Locators(self._rows(session)).naming(locator.sha256):
            row.approved_with_locator = why
            row.signature = self._signature(row)
            if row.state == ModelState.APPROVED:
                self._audit(session, "approval lapsed", row, locator=locator.sha256)

    def note_failure(self, model: ModelInfo, cause: str) -> None:
        with self._store.database.writing() as session:
            faults.note(session, model.sha256, cause)

    def withdrawn_on(self, model: ModelInfo) -> date | None:
        with self._store.database.reading() as session:
            row = session.get(InstalledModel, model.sha256)
            return date.fromtimestamp(row.withdrawn_at) if row and row.withdrawn_at else None

    def _keep_if_shipped(self, model: ModelInfo) -> None:
        """What a hospital decided about a model must outlast an upgrade that ships another."""
        if model.task != LOCATOR and model.note == IS_SHIPPED:
            self.install(self.bundle(model))

    def named(self, name: str) -> list[ModelInfo]:
        """By the name of a running model, or by the version of any."""
        found = [each for each in self.running() if each.name == name]
        if found and found[0].sha256 == self.locator().sha256:  # an earlier one may share its name
            found = [found[0], *(each for each in found if each.task != LOCATOR)]
        return found or [
            each for each in self.models() if len(name) >= 8 and each.sha256.startswith(name)
        ]

    def find(self, name: str) -> ModelInfo:
        found = self.named(name)
        if not found:
            raise HyoidError(
                f"No model in use is named {name!r}. See `hyoid models list`; "
                "a retired one goes by its version."
            )
        if len(found) > 1:
            versions = " or ".join(f"{each.version} ({each.state})" for each in found)
            raise HyoidError(
                f"{name} has several versions. Give one of them in place of the name: {versions}."
            )
        return found[0]

    def _rows(self, session: Session) -> Sequence[InstalledModel]:
        rows = session.scalars(select(InstalledModel).order_by(InstalledModel.installed_at)).all()
        for row in rows:
            if not hmac.compare_digest(row.signature, self._signature(row)):
                raise HyoidError(
                    f"The database's entry for the model {row.name} was not signed with this "
                    "node's key. Restore the database from your backup."
                )
        return rows

    def _locators(self) -> Locators:
        with self._store.database.reading() as session:
            return Locators(self._rows(session))

    def _info(self, session: Session, row: InstalledModel, locators: Locators) -> ModelInfo:
        info = ModelInfo(row.name, row.task, row.sha256, ModelState(row.state))
        if info.state == ModelState.RETIRED and row.retired_at:
            return replace(
                info, note=f"by {row.retired_by} on {date.fromtimestamp(row.retired_at)}"
            )
        if info.state != ModelState.APPROVED:
            return info
        if (locator := locators.of(row)) is None:
            is_stopped = row.approved_with_locator in (WITHDRAWN, RETIRED)
            stopped = f"its locator was {row.approved_with_locator}"
            why = stopped if is_stopped else "approved with another locator"
            return replace(info, state=ModelState.SHADOW, note=f"{why}: approve it again")
        last = approvals.approvals_of(session, self._store.key, row)[0]
        return replace(
            info,
            note=last.note,
            earlier_locator="" if locator == locators.current else locator.sha256,
            approved_since=last.since,
            review_on=last.review_on,
            local_test=last.for_a_report,
        )

    def _with_latest_test(self, model: ModelInfo) -> ModelInfo:
        """A report must not go on quoting the approval's test once a later one has been made."""
        if model.state != ModelState.APPROVED or model.task in (SURVIVAL, *BUILT_IN):
            return model
        test = latest_test(self._store, model.sha256)
        if test is None or test.describe() in (approval := self.approvals(model)[0]).evidence:
            return model
        told = f"Tested at this hospital, most recently on {test.made_on}: {test.headline}."
        return replace(model, local_test=f"{told} {OVERRIDDEN}" if approval.override else told)

    def _with_calibration(self, model: ModelInfo) -> ModelInfo:
        """A survival report gives the latest local test, even if no approval is based on it."""
        is_in_use = model.task == SURVIVAL and model.state != ModelState.RETIRED
        if not (test := is_in_use and latest_calibration(self._store, model.sha256)):
            return model
        told = f"Tested at this hospital, in {test.data}: {test.headline}."
        told += f" {OVERRIDDEN}" if model.local_test == OVERRIDDEN else ""
        return replace(model, local_test=told, is_calibrated=not test.calibration_fault)

    def _retire(self, session: Session, row: InstalledModel) -> None:
        self._set_state(row, ModelState.RETIRED)
        row.retired_by, row.retired_at = audit.account(), time.time()
        faults.clear(session, row.sha256)
        self._audit(session, "model retired", row)

    def _audit(self, session: Session, event: str, row: InstalledModel, **told: str | None) -> None:
        model = {"model": row.name, "sha256": row.sha256, "by": audit.account()}
        audit.record(session, self._store.key, event, **model, **told)

    def _set_state(self, row: InstalledModel, state: ModelState) -> None:
        row.state = state
        row.signature = self._signature(row)

    def _signature(self, row: InstalledModel) -> str:
        signed = (
            row.sha256,
            row.name,
            row.task,
            row.state,
            row.approved_by,
            row.approved_with_locator,
        )
        return self._store.key.digest(json.dumps(signed).encode(), "model")

    def _folder(self, sha256: str) -> Path:
        return self._store.folder / MODELS_FOLDER / sha256


def _row_for(session: Session, model: ModelInfo) -> InstalledModel:
    return session.get(InstalledModel, model.sha256) or InstalledModel(
        sha256=model.sha256, name=model.name, task=model.task, installed_at=time.time()
    )


def _listed_locators(
    rows: Sequence[InstalledModel], locators: Locators, models: Sequence[ModelInfo]
) -> list[ModelInfo]:
    """The current one, the earlier ones that serve these models, and the hospital's unused ones."""
    approved = [each for each in models if each.state == ModelState.APPROVED]
    listed = {locators.current.sha256: locators.current}
    if any(not each.earlier_locator for each in approved):
        note = "signed off with the approved models that use it"
        current = replace(locators.current, state=ModelState.APPROVED, note=note)
        listed[current.sha256] = current
    for sha256, locator in locators.available.items():
        if names := ", ".join(each.name for each in approved if each.earlier_locator == sha256):
            note = f"an earlier locator, kept for {names}"
            listed[sha256] = replace(locator, state=ModelState.APPROVED, note=note)
    for row in rows:
        if row.task == LOCATOR and not is_shipped_locator(row.sha256):
            listed.setdefault(
                row.sha256, ModelInfo(row.name, LOCATOR, row.sha256, ModelState.RETIRED)
            )
    return list(listed.values())


def held_notice(config: Config, store: Store) -> str | None:
    """A warning, if a clinical destination can get no results because none are approved."""
    approved = {m.task for m in Registry(store).models() if m.state == ModelState.APPROVED}
    clinical = [
        each.name
        for each in config.destinations
        if not (each.research or approved - {LOCATOR, SURVIVAL} or (each.prognosis and approved))
    ]
    if not clinical:
        return None
    none = "No model but survival" if approved else "No model"
    return (
        f"{none} is approved, so results are held from: {', '.join(clinical)}. Only a "
        "destination with research = true gets them until you approve a model."
    )
