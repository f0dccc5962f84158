"""Checking a profile's values against the fields of a recipe or a method, a user's own included."""

import dataclasses
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

from ttt_utils.data.views import POLICIES
from ttt_utils.errors import StudyError, unknown

_CHOICES = {
    "optimiser": ("adamw", "sgd"),
    "schedule": ("cosine", "constant"),
    "keep": ("best", "last"),
    "views": POLICIES,
}
_COUNTS = {"epochs", "batch_size", "steps", "copies", "queue", "neighbours", "supports", "fisher_photos", "references"}
_COUNTS |= {"views", "order", "magnitudes"}
_SHARES = {"weight", "appearance_shift", "label_shift", "zoom", "doubt", "momentum", "confident", "restore"}
_SHARES |= {"label_share"}


def checked_fields(kind: type, section: str, given: dict[str, Any], reserved: tuple[str, ...] = ()) -> dict[str, Any]:
    """`given` as fields of the dataclass `kind`, each of the right type and in range."""
    known, checked = [field.name for field in dataclasses.fields(kind) if field.name not in reserved], {}
    for name, value in given.items():
        if name == "epochs" and name in reserved:
            raise StudyError(f"Unknown parameter '{section}.epochs'. Set `epochs` itself.")
        if name not in known:
            raise unknown("parameter", f"{section}.{name}", (f"{section}.{field}" for field in known))
        wanted = get_type_hints(kind)[name]
        if name in _CHOICES and wanted is str:
            wanted = Literal[tuple(_CHOICES[name])]
        elif name == "shrinkage":
            wanted = Annotated[float, Field(ge=0.001, le=1)]  # with none, the covariance has no inverse
        elif wanted in (int, float):
            lowest = 1 if name in _COUNTS or name.endswith(("_cameras", "_camera")) else 0
            wanted = Annotated[wanted, Field(ge=lowest, le=1 if name in _SHARES else None, allow_inf_nan=False)]
        try:
            checked[name] = TypeAdapter(wanted).validate_python(value)
        except ValidationError as error:
            raise StudyError(
                f"The parameter '{section}.{name}' cannot be {value!r}. {error.errors()[0]['msg']}."
            ) from None
    return checked
