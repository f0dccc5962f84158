"""The error that users are meant to read, and the check of settings that raises it."""

import difflib
import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, get_type_hints

from annotated_types import Ge, Le

Share = Annotated[float, Ge(0), Le(1)]
Amount = Annotated[float, Ge(0)]
Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
STRICT: Any = {"extra": "forbid", "allow_inf_nan": False, "arbitrary_types_allowed": True}  # for pydantic
# What a notebook has in place of the command line's options. `--from` belongs to a command that it quotes whole.
_AS_PARAMETERS = {
    r"--column \w+ NAME \(in a run, (.+?)\)": r"\1",
    r"(?<= )-p (\S+) ([A-Z]+)": r'`overrides = {"\1": "\2"}`',
    r"(?<!\S)--ray\b": "`TTT_RAY`",
    r"(?<!\S)--(?!from)([a-z]+)( FILE)?": r"`\1`",
}


class StudyError(Exception):
    """One line that names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback.
        message = f"StudyError: {self}"
        for option, parameter in _AS_PARAMETERS.items():
            message = re.sub(option, parameter, message)
        return [message]


def unknown(kind: str, name: object, known: Iterable[str]) -> StudyError:
    """The error for a misspelt name."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return StudyError(f"Unknown {kind} '{name}'. {hint}Choose from: {', '.join(names) or 'none'}.")


def validated(kind: Any, values: Mapping[str, Any], section: str = "") -> Any:
    """An instance of a dataclass or a pydantic model, whose fields' annotations say what they may hold."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problem = max(error.errors(), key=lambda found: found["type"] != "missing")
    *above, last = (str(part) for part in (section, *problem["loc"]) if part != "")
    name = ".".join([*above, last])
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        for part in problem["loc"][:-1]:
            kind = get_type_hints(kind).get(str(part), kind)
        known = getattr(kind, "model_fields", None) or inspect.signature(kind).parameters
        raise unknown("parameter", name, (".".join([*above, field]) for field in known))
    if problem["type"] == "missing":
        raise StudyError(f"The profile does not set '{name}'. Set it, or start with `extends: demo`.")
    raise StudyError(f"The parameter '{name}' cannot be {problem['input']!r}. {problem['msg']}.")
