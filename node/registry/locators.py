"""Which locator is the current one, and which earlier ones may still serve approved models.

A locator's row is `shadow` while it is the hospital's current one. It is `approved` if another
took its place while approvals rested on it. A locator that came with Hyoid usually has no row.
"""

from collections.abc import Sequence

from models.shipped import EARLIER_LOCATORS, SHIPPED_SHA256
from node.registry.model_info import IS_SHIPPED, LOCATOR, SURVIVAL, ModelInfo, ModelState
from node.storage.database.schema import InstalledModel

WITHOUT_LOCATOR = (LOCATOR, SURVIVAL, "endoscopy")
"""The tasks that read no CT. They are named here because the catalogue is slow to import."""
WITHDRAWN, RETIRED = "withdrawn", "retired"
"""In an approval, one of these replaces the hash of a locator that a person has stopped."""


def shipped_locators() -> list[ModelInfo]:
    """This release's, and then those of earlier releases."""
    hashes = dict.fromkeys((SHIPPED_SHA256[LOCATOR], *EARLIER_LOCATORS))
    return [ModelInfo(LOCATOR, LOCATOR, each, ModelState.SHADOW, IS_SHIPPED) for each in hashes]


def is_shipped_locator(sha256: str) -> bool:
    return any(each.sha256 == sha256 for each in shipped_locators())


class Locators:
    """The locators of a node that has these rows."""

    def __init__(self, rows: Sequence[InstalledModel]) -> None:
        self._rows = rows
        own, kept = self._in_state(ModelState.SHADOW), self._in_state(ModelState.APPROVED)
        # Before Hyoid 0.11, installing a locator ended approvals. An upgrade must not revive them.
        in_use = own[-1:] or shipped_locators()
        self.current = in_use[0]
        self.available = {each.sha256: each for each in (*kept, *in_use)}
        """The current one, and those that an approval may go on with."""

    def approved_with(self, sha256: str) -> list[InstalledModel]:
        """The approved CT models that name this locator, whether or not it is available."""
        return [row for row in self.naming(sha256) if row.state == ModelState.APPROVED]

    def naming(self, sha256: str) -> list[InstalledModel]:
        """The CT models whose last approval was with this locator. Some may be retired."""
        located = (row for row in self._rows if row.task not in WITHOUT_LOCATOR)
        return [row for row in located if row.approved_with_locator == sha256]

    def serving(self) -> list[ModelInfo]:
        """Those that an approved model is served with."""
        return [each for each in self.available.values() if self.approved_with(each.sha256)]

    def of(self, row: InstalledModel) -> ModelInfo | None:
        """The one that the model's last approval holds with. None if it holds no more."""
        if row.task in WITHOUT_LOCATOR:
            return self.current
        return self.available.get(row.approved_with_locator or "")

    def _in_state(self, state: ModelState) -> list[ModelInfo]:
        rows = (row for row in self._rows if row.task == LOCATOR and row.state == state)
        return [ModelInfo(row.name, LOCATOR, row.sha256, ModelState.SHADOW) for row in rows]
