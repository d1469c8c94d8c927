"""Removes the HTML, RTF and HL7 codes that are left in a text which was sent as plain text."""

import html
import re

from handlers.clinical.terms import pattern

_ATTRIBUTES = r"(?: [^<>]{0,300})?/?>"
_ENTITY = re.compile(r"&#?\w{2,8};")
_CODES = (
    (pattern(r"</t[dh]>\s{0,40}(?=<t[dh])", r"\\(?:tab|cell)\b ?"), "\t"),
    (
        pattern(
            rf"</?(?:br|p|div|tr|li|h[1-6]|table){_ATTRIBUTES}",
            r"\\(?:par|line|row)\b ?\n?|\\\.br\\|\\X0[AD]\\",
        ),
        "\n",
    ),
    # What was struck out is no longer part of the text.
    (pattern(r"<(?:s|del|strike)>[^<]{0,300}</(?:s|del|strike)>|~~[^~\n]{1,300}~~"), ""),
    (re.compile(r"\\strike ?[^\\{}]{0,300}"), ""),
    (
        pattern(
            r"</?(?:[biu]|em|strong|span|font|su[bp]|t[dh]|tbody|thead|[uo]l|pre|html|body)"
            + _ATTRIBUTES,
            r"(?-i:\{?\\[a-z]{1,12}-?\d{0,6} ?\}?)",
        ),
        "",
    ),
)


def without_markup(text: str) -> str:
    if "<" in text or "\\" in text or "~~" in text:
        for code, meaning in _CODES:
            text = code.sub(meaning, text)
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
