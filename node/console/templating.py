"""The templates, and the filters that they share."""

import re
from datetime import datetime
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from handlers.contract.finding import percent
from node.console.standing import badge_of, is_in_doubt, reasons_of
from node.registry.model_info import ModelState
from node.report.renderers import renderer_for
from node.report.study_entry import FindingEntry
from node.report.wording import stamp_text, without_model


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
    renderer = renderer_for(entry.kind)
    return Markup(_compiled(renderer.html).render(entry=entry, **renderer.html_values(entry)))


def headline(entry: FindingEntry) -> str:
    return renderer_for(entry.kind).headline(entry)


def stamp_of(entry: FindingEntry) -> str:
    """A finding has a `source` if it only measures contours that came with the study."""
    return stamp_text(ModelState(entry.model_state), not getattr(entry, "source", None))


TEMPLATES = Environment(
    loader=PackageLoader("node.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"moment": moment, "with_code": with_code, "sentence": sentence}
TEMPLATES.filters["percent"] = percent
TEMPLATES.filters |= {"value_html": value_html, "headline": headline, "stamp_of": stamp_of}
TEMPLATES.filters["without_model"] = without_model
TEMPLATES.filters |= {"badge_of": badge_of, "reasons_of": reasons_of}
TEMPLATES.tests["in_doubt"] = is_in_doubt
_compiled = cache(TEMPLATES.from_string)
