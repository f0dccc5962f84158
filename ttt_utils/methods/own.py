"""A user's own methods, from a notebook cell or a file."""

import sys
from pathlib import Path
from types import ModuleType

from ttt_utils.errors import StudyError, unknown
from ttt_utils.methods import METHODS
from ttt_utils.methods.base import Method


def is_own(kind: type[Method]) -> bool:
    return kind.__module__.partition(".")[0] != "ttt_utils"


def register[Kind: type[Method]](kind: Kind) -> Kind:
    """Make a method known by its name, to profiles, notebooks and `predict`. Registering it again replaces it."""
    if "name" not in vars(kind) or "__dataclass_fields__" not in vars(kind):
        raise StudyError(
            f"{kind.__name__} needs a `name` of its own and the decorator @dataclass(frozen=True). Add them."
        )
    if kind.name in METHODS and not is_own(METHODS[kind.name]):
        raise StudyError(f"{kind.__name__} is named '{kind.name}', as one of ours is. Give it another `name`.")
    METHODS[kind.name] = kind
    return kind


def method_names(name: str) -> list[str]:
    """A Python file stands for the named methods that it defines, which are registered; any other name for itself."""
    if not name.endswith(".py"):
        return [name]
    file = Path(name).resolve()
    if not file.is_file():
        raise StudyError(f"There is no file {name}. Check the path of your method.")
    # Not imported, since Python would keep its bytecode beside it and could miss an edit within the same second.
    module = sys.modules[f"own_{file.stem}"] = ModuleType(f"own_{file.stem}")
    module.__file__ = str(file)
    sys.path += {str(file.parent)} - {*sys.path}  # as for a script, so that it finds its helpers
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except Exception as error:
        raise StudyError(f"{name} failed to load ({type(error).__name__}: {error}). Mend it.") from None
    defined = [item for item in vars(module).values() if isinstance(item, type) and item.__module__ == module.__name__]
    names = [register(kind).name for kind in defined if issubclass(kind, Method) and "name" in vars(kind)]
    if not names:
        raise StudyError(f"{name} defines no method. Subclass Method or OnlineMethod, and give the class a `name`.")
    return names


def method_class(name: str) -> type[Method]:
    if name not in METHODS:
        raise unknown("method", name, [*METHODS, "the path of a Python file"])
    return METHODS[name]
