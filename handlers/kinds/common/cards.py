"""Fills in the templates of model cards and evaluation pages."""

import base64
import re
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def inline(png: bytes) -> str:
    """A picture as a URL that holds it, so that a page needs no other file."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def describe_left_out(left_out: Mapping[str, Sequence[int]]) -> list[str]:
    return [
        f"{reason}: {'rows' if len(rows) > 1 else 'row'} {', '.join(map(str, rows))}"
        for reason, rows in left_out.items()
    ]


def _plain(text: str) -> str:
    """Keeps a user's text from being read as Markdown."""
    return re.sub(r"([\\|<>*`\[\]])", r"\\\1", " ".join(text.split()))


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=select_autoescape(),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["plain"] = _plain
