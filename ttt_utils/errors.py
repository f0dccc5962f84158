"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class StudyError(Exception):
    """One line that names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback.
        return [f"StudyError: {self}"]


def unknown(kind: str, name: object, known: Iterable[str]) -> StudyError:
    """The error for a misspelt name."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return StudyError(f"Unknown {kind} '{name}'. {hint}Choose from: {', '.join(names) or 'none'}.")
