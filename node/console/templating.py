"""The templates, and the filters that they share."""

import re
from datetime import datetime
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from handlers.contract.finding import percent
from node.report.renderers import renderer_for
from node.report.study_entry import FindingEntry


def moment(seconds: float) -> str:
    """Formats a Unix time in the node's time zone."""
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"


def with_code(text: str) -> Markup:
    """Escapes a message, and shows the commands that it has in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def sentence(text: str) -> str:
    """Capitalises the first word, unless its case has a meaning, as in cT2 or p16."""
    return text[0].upper() + text[1:] if re.match(r"[a-z]+\b", text) else text


def value_html(entry: FindingEntry) -> Markup:
    """What the renderer of a finding's kind shows under its answer."""
    return Markup(_compiled(renderer_for(entry.kind).html).render(entry=entry))


TEMPLATES = Environment(
    loader=PackageLoader("node.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"moment": moment, "with_code": with_code, "sentence": sentence}
TEMPLATES.filters["percent"] = percent
TEMPLATES.filters["value_html"] = value_html
_compiled = cache(TEMPLATES.from_string)
