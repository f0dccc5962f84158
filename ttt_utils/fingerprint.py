"""Cache keys: data, settings, and the code of methods and of users. The core's own code has a version instead.

Code is read as the instructions that will run, since a file may have been edited after it was imported.
"""

import bisect
import copyreg
import dataclasses
import dis
import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
import torch
from torch import nn

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_READ_EVERY_FIELD = {"asdict", "astuple", "fields", "getattr", "vars", "__dict__"}
_GENERATED = {"__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__", "__replace__"}  # by dataclass
_SPEAKING = ("print", "warn", "warning", "debug")
_BOOKKEEPING = vars(nn.Module()).keys() - {"training", "_parameters", "_buffers", "_modules"}


class Keyed(NamedTuple):
    """An argument that its `identity` stands for in a key, as that of our other objects does."""

    value: Any
    identity: object


def fingerprint(*values: object, only: str | None = None) -> str:
    """Of a method, what its `entry_points` can reach counts, or what the `only` one can."""
    walk = _Walk(only)
    while True:
        known = len(walk.names) + len(walk.inherited)
        walk.seen.clear()
        text = walk.describe(values)
        if known == len(walk.names) + len(walk.inherited):
            return hashlib.blake2b(text.encode(errors="replace"), digest_size=10).hexdigest()


class _Walk:
    """Of a module or a method it takes the members that the code so far has named, so it repeats until none is new."""

    def __init__(self, only: str | None) -> None:
        self.only = only
        self.names: set[str] = set()
        self.inherited: set[str] = set()  # named where `super` is, so every definition of them counts
        self.packages = {"__main__"}  # of the methods, which may be installed ones
        self.seen: dict[int, tuple[int, object]] = {}

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, int | float | str | bytes | PurePath | torch.dtype):
            return repr(value)
        if id(value) in self.seen:
            return f"the same as {self.seen[id(value)][0]}"
        self.seen[id(value)] = len(self.seen), value
        text = "\0".join([f"{type(value).__name__}(", *map(self.describe, self._parts(value)), ")"])
        if not (callable(value) or isinstance(value, ModuleType)):
            del self.seen[id(value)]  # data counts the same whether it is shared or copied
        return text

    def _parts(self, value: Any) -> Iterable[object]:
        match value:
            case type():
                return value.__qualname__, self._members(value)
            case ModuleType():
                return value.__name__, self._named(vars(value)) if self._is_own(value.__name__) else None
            case FunctionType():
                return self._function(value)
            case MethodType():
                return value.__func__, value.__self__
            case CodeType():
                text, named, inner = _summary(value)
                self.names |= named
                if "super" in named:
                    self.inherited |= named
                return text, *inner
            case partial():
                return value.func, value.args, value.keywords
            case property(fget=getter) | cached_property(func=getter):
                return [getter]
            case torch.Tensor():
                return value.dtype, value.shape, value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            case object(identity=identity) if type(value).__module__.startswith("ttt_utils."):
                return [identity]
            case np.ndarray() | pd.DataFrame() | pd.Series():
                return [joblib.hash(value)]
            case nn.Module():
                state = {name: part for name, part in vars(value).items() if name not in _BOOKKEEPING}
                return type(value), state, *value._forward_pre_hooks.values(), *value._forward_hooks.values()
            case object(__dataclass_fields__=_):
                return self._settings(value), type(value)
            case _ if type(value) in (tuple, list):
                return value
            case set() | frozenset():
                return sorted(value, key=repr)
            case _ if type(value) in (dict, MappingProxyType):
                return value.items()
            case object(__wrapped__=wrapped) if not self._is_own(type(value).__module__):
                return [wrapped]
        try:  # any other object is what pickle would rebuild it from
            reduced = copyreg.dispatch_table.get(type(value), lambda part: part.__reduce_ex__(4))(value)
        except (pickle.PicklingError, TypeError, RuntimeError):
            return []  # a lock or an open file: nothing in it decides a result
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _is_own(self, module: str | None) -> bool:
        package, _, rest = (module or "").partition(".")
        if package == "ttt_utils":
            return rest.startswith(("methods", "video.adaptation")) and rest != "methods.base"
        if package in self.packages or module not in sys.modules:
            return True
        loaded = sys.modules[module]
        place = getattr(loaded, "__file__", None) or next(iter(getattr(loaded, "__path__", ())), None)
        return place is not None and not place.startswith(_INSTALLED) and "site-packages" not in place

    def _named(self, members: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """Python calls special methods without naming them, and `getattr` may reach anything."""
        by_text = bool(self.names & {"getattr", "globals"})
        return [
            (name, member)
            for name, member in sorted(members.items())
            if name in self.names
            or (callable(member) if name[:2] == "__" else by_text and name not in ("citation", "grid"))
        ]

    def _function(self, function: FunctionType) -> list[object]:
        parts: list[object] = [function.__code__.co_name, [cell.cell_contents for cell in function.__closure__ or ()]]
        if self._is_own(function.__globals__.get("__name__")):
            names = _operands(function.__code__, "LOAD_GLOBAL", "LOAD_NAME")
            used = {name: function.__globals__.get(name) for name in names}
            if "globals" in used:
                used |= {name: part for name, part in function.__globals__.items() if inspect.isfunction(part)}
            parts += [{name: part for name, part in vars(function).items() if name != "__wrapped__"}]
            parts += [function.__code__, function.__defaults__, function.__kwdefaults__, used, list(_imports(function))]
        return parts

    def _members(self, kind: type) -> list[tuple[str, Any]]:
        is_method = hasattr(kind, "entry_points")
        if is_method:
            self.packages.update(
                base.__module__.partition(".")[0] for base in kind.__mro__ if hasattr(base, "entry_points")
            )
        members: list[tuple[str, Any]] = []
        for base in kind.__mro__:
            if not self._is_own(base.__module__):
                continue
            if is_method:
                hidden = {name for name, _ in members} - self.inherited | _GENERATED
                members += [pair for pair in self._named(vars(base)) if pair[0] not in hidden]
            else:
                members += [(name, part) for name, part in vars(base).items() if name[:2] != "__" or callable(part)]
        return [pair for pair in members if not pair[0].startswith("__annotat")]

    def _settings(self, value: Any) -> dict[str, Any]:
        """A field at its default counts only where followed code can read it, so that adding one changes no key."""
        defaults = {
            field.name: field.default_factory() if callable(field.default_factory) else field.default
            for field in dataclasses.fields(value)
        }
        settings = getattr(value, "__dict__", {}) | {name: getattr(value, name) for name in defaults}
        changed = {
            name
            for name, default in defaults.items()
            if default is dataclasses.MISSING or repr(settings[name]) != repr(default)
        }
        if hasattr(value, "entry_points"):
            self.names.update([self.only] if self.only else value.entry_points)
            kept = settings.keys() if self.names & _READ_EVERY_FIELD else self.names | (set() if self.only else changed)
        else:
            kept = settings.keys() if self._is_own(type(value).__module__) else changed
        return {name: settings[name] for name in sorted(settings) if name in kept}


@lru_cache(4096)
def _summary(code: CodeType) -> tuple[str, set[str], list[object]]:
    """Its instructions as text, the names that they use, and the constants whose text would not be stable."""
    steps = _instructions(code)
    inner: list[object] = [operand for _, operand in steps if isinstance(operand, CodeType | frozenset)]
    text = repr([(action, None if operand in inner else operand) for action, operand in steps])
    return text, {operand for action, operand in steps if isinstance(operand, str) and "FAST" not in action}, inner


@lru_cache(4096)
def _instructions(code: CodeType) -> list[tuple[str, object]]:
    """Without what is raised, printed or warned of. A docstring is no instruction."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    spans = {step.offset: _span(step.positions) for step in steps}
    speaking = {
        spans[step.offset][0]
        for step in steps
        if step.opname[:4] == "LOAD" and step.opcode in dis.hasname and step.argval in _SPEAKING
    }
    messages = [
        (step.offset, *spans[step.offset])
        for step in steps
        if step.opname == "RAISE_VARARGS" or (step.opname.startswith("CALL") and spans[step.offset][0] in speaking)
    ]
    kept = [
        step
        for step in steps
        if step.opname == "RAISE_VARARGS"
        or not any(step.offset <= last and start <= spans[step.offset][0] < end for last, start, end in messages)
    ]
    offsets = [step.offset for step in kept]

    def operand(step: dis.Instruction) -> object:
        if step.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, step.argval)
        return code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else str(step.argval)

    return [(step.opname, operand(step)) for step in kept]


def _span(place: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    return (place.lineno or 0, place.col_offset or 0), (place.end_lineno or 0, place.end_col_offset or 0)


def _operands(code: CodeType, *operations: str) -> Iterator[Any]:
    for operation, operand in _instructions(code):
        if isinstance(operand, CodeType):
            yield from _operands(operand, *operations)
        if operation in operations:
            yield operand


def _imports(function: FunctionType) -> Iterator[ModuleType]:
    """The modules that it imports when it runs."""
    names = set(_operands(function.__code__, "IMPORT_FROM"))
    for module in _operands(function.__code__, "IMPORT_NAME"):
        for level in range(3 if function.__globals__.get("__package__") else 1):
            with suppress(ImportError, ValueError):
                yield __import__(module, function.__globals__, None, [*names, "__name__"], level)
