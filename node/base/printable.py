"""Keeps another system's text from acting on a terminal, a log or a report."""


def printable(text: str) -> str:
    """With a space for each control character."""
    return "".join(each if each.isprintable() else " " for each in text)
