"""Cache keys that change when data, settings or code change.

Code is followed through the names it uses, in this package and in the user's own cells and files. It is read
as bytecode, because a class defined in a notebook cell has no source file.
"""

import dataclasses
import functools
import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import joblib
import torch

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def fingerprint(*values: object) -> str:
    """An object with an `identity` attribute is represented by that alone."""
    return hashlib.blake2b("\0".join(_describe(values, {})).encode(), digest_size=10).hexdigest()


def _is_followed(module: str | None) -> bool:
    if module in ("ttt_utils.progress", "ttt_utils.cache", "ttt_utils.cluster", "ttt_utils.data.pixels"):
        return False  # they decide where a result is made and kept, and never what it is
    if module is None or module not in sys.modules or module.split(".")[0] in ("__main__", "ttt_utils"):
        return True
    file = getattr(sys.modules[module], "__file__", None)
    return file is not None and not file.startswith(_INSTALLED) and "site-packages" not in file


def _describe(value: Any, seen: dict[int, object]) -> Iterator[str]:
    if value is None or isinstance(value, bool | int | float | str | bytes | PurePath):
        yield repr(value)
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, type | FunctionType):
        yield f"{value.__module__}.{value.__qualname__}"
        if id(value) not in seen:
            seen[id(value)] = value
            yield from _describe(_definition(value), seen)
    else:
        parts = _parts(value)
        yield f"{type(value).__name__}("
        for part in parts:
            yield from _describe(part, seen)
        yield ")"


def _definition(value: Any) -> list[object]:
    if isinstance(value, FunctionType) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if not _is_followed(value.__module__):
        return []
    if isinstance(value, type):
        members = {name: member for name, member in vars(value).items() if _is_written(name, member)}
        return [value.__bases__, members]
    names = sorted(_names(value.__code__))
    used = {name: value.__globals__[name] for name in names if name in value.__globals__}
    modules = [item for item in used.values() if isinstance(item, ModuleType) and _is_followed(item.__name__)]
    reached = [vars(module)[name] for module in modules for name in names if name in vars(module)]
    enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, used, reached, enclosed]


def _is_written(name: str, member: object) -> bool:
    """False for what Python, `dataclass` and `abc` add to a class."""
    if name.startswith("__"):
        return name != "__repr__" and isinstance(member, FunctionType) and member.__code__.co_filename != "<string>"
    return name != "_abc_impl"


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _parts(value: Any) -> list[object]:
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if isinstance(value, torch.Tensor):
        return [joblib.hash(value.detach().cpu().double().numpy())]
    if isinstance(value, torch.nn.Module):
        return [type(value), repr(value), value.state_dict()]
    if hasattr(value, "identity"):
        return [type(value), value.identity]
    if dataclasses.is_dataclass(value):
        return [type(value), {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}]
    try:
        return [type(value), joblib.hash(value)]
    except (pickle.PicklingError, TypeError):
        return [type(value)]  # a lock or an open file: nothing in it decides a result
