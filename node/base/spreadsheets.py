"""Keeps text from being run as a formula."""

import re

BEFORE_A_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+@-])")
"""Also within a cell: a spreadsheet that splits at semicolons or tabs pays no heed to quotes."""


def inert(cell: object) -> object:
    return BEFORE_A_FORMULA.sub("'", cell) if isinstance(cell, str) else cell
