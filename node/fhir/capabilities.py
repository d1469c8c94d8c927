"""What a server's CapabilityStatement says that it can search."""

from dataclasses import dataclass
from typing import Any, Self

from node.fhir.source import objects


@dataclass(frozen=True)
class Capabilities:
    parameters: dict[str, set[str]]
    """The search parameters of each kind of resource that can be searched."""

    @classmethod
    def of(cls, statement: Any) -> Self | None:
        """None for anything but a statement that lists some resources."""
        rest = objects(statement.get("rest")) if isinstance(statement, dict) else []
        served = (each for each in rest if each.get("mode") != "client")
        listed = [resource for each in served for resource in objects(each.get("resource"))]
        parameters = {
            str(each.get("type")): {str(p.get("name")) for p in objects(each.get("searchParam"))}
            for each in listed
            if "search-type" in [i.get("code") for i in objects(each.get("interaction"))]
            or not each.get("interaction")
        }
        return cls(parameters) if parameters else None

    def offers(self, kind: str, parameter: str | None = None) -> bool:
        return kind in self.parameters and parameter in (None, *self.parameters[kind])
