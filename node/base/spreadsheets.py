"""Stops a spreadsheet from running exported text as a formula."""

import re

BEFORE_A_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+@-])")
"""Also matches inside a cell, as a spreadsheet that splits at semicolons or tabs ignores quotes."""


def inert(cell: object) -> object:
    """Puts an apostrophe before anything in a text cell that could start a formula."""
    return BEFORE_A_FORMULA.sub("'", cell) if isinstance(cell, str) else cell
