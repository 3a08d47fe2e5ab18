"""Immutable dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class at every start, which came to a tenth of a small build.
These compile only `__init__`, and only when it is first called.
"""

from dataclasses import dataclass, field, fields, make_dataclass
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Makes a dataclass that is compared and hashed by its fields. mypy refuses an assignment to one."""
    return _dataclass(cls, __eq__=_equals, __hash__=_hash)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def frozen_by_identity(cls: type[T]) -> type[T]:
    """Makes a dataclass whose instances each equal only themselves, as those that hold arrays must."""
    return _dataclass(cls)


def _dataclass(cls: type[Any], **methods: object) -> type[Any]:
    def compile_init(self: object, /, *args: Any, **keywords: Any) -> None:
        twin = make_dataclass(cls.__name__, (), bases=(cls,), namespace={"__doc__": cls.__doc__}, eq=False, repr=False)
        cls.__init__ = vars(twin)["__init__"]
        cls.__init__(self, *args, **keywords)

    for name, method in {"__init__": compile_init, "__repr__": _repr, **methods}.items():
        if name not in vars(cls):
            setattr(cls, name, method)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would spend longer on making one than on all else
    return dataclass(init=False, eq=False, repr=False)(cls)


def _equals(self: Any, other: object) -> bool:
    return type(other) is type(self) and _compared(self) == _compared(other)


def _hash(self: Any) -> int:
    return hash(_compared(self))


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _compared(instance: Any) -> tuple[object, ...]:
    return tuple(getattr(instance, each.name) for each in fields(instance) if each.compare)
