"""The [report] section of the configuration file: the template of the paragraph to paste."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from node.config.sections import ConfigSection
from node.config.toml_files import closest

PARTS = ("status", "chart", "findings", "disagreement", "not_assessed", "models")
DEFAULT_PARAGRAPH = "{chart} {findings} {disagreement} {not_assessed} {status}"
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def _template(text: str) -> str:
    named = [each.strip().lower() for each in _PLACEHOLDER.findall(text)]
    for name in (each for each in named if each not in PARTS):
        close = closest(name, PARTS)
        advice = f"did you mean {{{close}}}?" if close else f"use one of {', '.join(PARTS)}"
        raise ValueError(f"{{{name}}} is not a part of the paragraph; {advice}")
    if re.search("[{}]", _PLACEHOLDER.sub("", text)):
        raise ValueError("has a brace with no partner; write each part like {findings}")
    if "status" not in named:
        raise ValueError("needs {status}, which says that no radiologist has verified the result")
    return text


class ReportSection(ConfigSection):
    """[report]: the wording of the paragraph that a radiologist can paste into a report."""

    paragraph: Annotated[str, Field(max_length=4000), AfterValidator(_template)] = DEFAULT_PARAGRAPH

    def filled(self, parts: Mapping[str, str]) -> str:
        """A line whose parts are all empty is left out, together with its heading."""

        def part(placeholder: re.Match[str]) -> str:
            return parts[placeholder[1].strip().lower()]

        lines = []
        for line in self.paragraph.strip().splitlines():
            values = list(map(part, _PLACEHOLDER.finditer(line)))
            if any(values) or not values:
                lines.append(" ".join(_PLACEHOLDER.sub(part, line).split()))
        return "\n".join(lines).strip()
