"""Immutable dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class at every start, which came to a tenth of a small build.
These share their methods instead.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import cache
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")

_fields: Callable[[Any], tuple[Field[Any], ...]] = cache(fields)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Makes a dataclass that is compared and hashed by its fields. mypy refuses an assignment to one."""
    return _dataclass(cls, __eq__=_equals, __hash__=_hash)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def frozen_by_identity(cls: type[T]) -> type[T]:
    """Makes a dataclass whose instances each equal only themselves, as those that hold arrays must."""
    return _dataclass(cls)


def _dataclass(cls: type[Any], **methods: object) -> type[Any]:
    for name, method in {"__init__": _init, "__repr__": _repr, **methods}.items():
        if name not in vars(cls):
            setattr(cls, name, method)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would spend longer on making one than on all else
    return dataclass(init=False, eq=False, repr=False)(cls)


def _init(self: Any, /, *values: object, **keywords: object) -> None:
    defaults, undefaulted = _defaults(self.__class__)
    given = dict(zip(defaults, values, strict=False), **keywords) if values else keywords
    state = defaults | given  # in the order of the fields
    if len(state) > len(defaults) or len(given) < len(values) + len(keywords):
        raise TypeError(f"{type(self).__name__}() got an extra argument, expected only {', '.join(defaults)}")
    for each in undefaulted:
        if each.name not in given:
            if each.default_factory is MISSING:
                raise TypeError(f"{type(self).__name__}() lacks the argument {each.name!r}")
            state[each.name] = each.default_factory()
    self.__dict__ = state
    if hasattr(self, "__post_init__"):
        self.__post_init__()


@cache
def _defaults(cls: Any) -> tuple[dict[str, object], list[Field[Any]]]:
    """Returns every field's default, and the fields for which that is `MISSING`."""
    declared = _fields(cls)
    return {each.name: each.default for each in declared}, [each for each in declared if each.default is MISSING]


def _equals(self: Any, other: object) -> bool:
    return type(other) is type(self) and _compared(self) == _compared(other)


def _hash(self: Any) -> int:
    return hash(_compared(self))


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in _fields(type(self)) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _compared(instance: Any) -> tuple[object, ...]:
    return tuple(getattr(instance, each.name) for each in _fields(type(instance)) if each.compare)
