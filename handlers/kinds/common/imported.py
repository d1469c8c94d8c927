"""What a report says about a model that was trained outside Hyoid."""


def makers_performance(stated: str) -> str:
    """`stated` is the `performance` of its manifest, which may be empty."""
    if not stated:
        return "Imported model. Hyoid has no figures from its training."
    return f"Imported model. Its makers state, and Hyoid has not checked: {stated.rstrip('.')}."
