"""Reads a TOML file that a person wrote, and words its faults for that person."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from models.errors import HyoidError

Schema = TypeVar("Schema", bound=BaseModel)


def read_toml(path: Path, if_unreadable: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text("utf-8-sig"))
    except OSError as error:
        raise HyoidError(f"{path}: {error.strerror}. {if_unreadable}") from error
    except UnicodeDecodeError as error:
        raise HyoidError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        is_typeset = set(text) & set("\u201c\u201d\u2018\u2019\u201e\u00a0")
        hint = ". Replace its curly quotes and non-breaking spaces with plain ones."
        raise HyoidError(
            f"{path} is not valid TOML: {error}{hint if is_typeset else ''}"
        ) from error


def validated(schema: type[Schema], written: Mapping[str, Any], path: Path) -> Schema:
    """An error lists each wrong setting and its fix. Relative paths start from beside the file."""
    try:
        return schema.model_validate(written, context=path.parent)
    except ValidationError as error:
        faults = "".join(f"\n  {_explain(fault, schema)}" for fault in error.errors())
        raise HyoidError(f"{path} needs correcting:{faults}") from error


def closest(word: str, known: Collection[str]) -> str | None:
    """The known word that a misspelt one probably means."""
    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, 1)
    return by_lower_case[close[0]] if close else None


def _explain(fault: Mapping[str, Any], schema: type[BaseModel]) -> str:
    place = fault["loc"]
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")
    match fault["type"]:
        case "missing":
            return f"{key}: is missing; add it"
        case "extra_forbidden":
            return f"{key}: {_not_a_setting(place, schema)}"
        case "list_type" if len(place) == 1 or place == ("fhir", "codes"):
            return f"{key}: write the heading with double brackets, [[{key}]]"
        case "model_type" | "dict_type" if len(place) == 1:
            return f"{key}: write it as a section with single brackets, [{key}]"
        case "too_short" if not fault["input"]:
            return f"{key}: is empty; fill it in, or leave it out"
        case "value_error":
            return ": ".join(filter(None, (key, str(fault["ctx"]["error"]))))
        case _:
            wanted, given = f"{key}: {fault['msg'].removeprefix('Input ')}", repr(fault["input"])
            may_hold_a_password = "://" in given and ("@" in given or "password" in given)
            return wanted if may_hold_a_password else f"{wanted}, not {given}"


def _not_a_setting(place: tuple[Any, ...], schema: type[BaseModel]) -> str:
    name, known = place[-1], _keys_beside(place, schema)
    if close := closest(name, known):
        return f"is not a setting; did you mean {close}?"
    if homes := [each for each in schema.model_fields if name in _keys_beside((each, ""), schema)]:
        return f"belongs under the heading of {' or '.join(homes)}"
    if name in schema.model_fields:
        return "belongs at the top of the file, above the first heading"
    return f"is not a setting; those allowed here are {', '.join(known)}"


def _keys_beside(place: tuple[str | int, ...], schema: type[BaseModel]) -> list[str]:
    section: Any = schema
    for name in place[:-1]:
        if isinstance(name, str) and name in getattr(section, "model_fields", ()):
            annotation = section.model_fields[name].annotation
            section = (get_args(annotation) or (annotation,))[0]
    return list(getattr(section, "model_fields", ()))
