"""Giving each input a static shape, but for the batch, and each bound constant its type."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.base.mentions import Blank, mention
from modelbuild.frontends.request import Request
from modelbuild.frontends.source import Declared, SourceModel
from modelbuild.graph import Builder, Value, check_folded_size, core_type
from modelbuild.graph.shapes import is_dynamic

DYNAMIC = -1

_BATCH_SYMBOL = re.compile(r".*batch.*", re.IGNORECASE)
_LENGTH_SYMBOL = re.compile(r"t|.*(seq|time|frame|len|step).*", re.IGNORECASE)  # a first axis that is no batch


class Binding:
    """Provides the `Feeds` of one translation. `batch` is the size of each batch that nothing fixes, or DYNAMIC."""

    def __init__(self, g: Builder, model: SourceModel, request: Request, batch: int) -> None:
        self.left_batch_open = False
        self.empty_inputs: dict[str, Shape] = {}
        self._g, self._model, self._batch = g, model, batch
        self._shapes = {self._own(name): shape for name, shape in request.inputs.items()}
        self._written = {self._own(name): name for name in (*request.state, *request.inputs)}
        self._order = list(dict.fromkeys([*self._shapes, *model.inputs(), *self._written]))
        self._open = frozenset(self._order)
        self._values = {
            self._own(name): g.constant(_bound(name, value, model.declared(self._own(name))))
            for name, value in request.constants.items()
        }
        self._batch_symbols = {None, *(dims[0] for dims in self._declared_shapes() if dims and _may_be_batch(dims[0]))}
        self._symbols = dict(self._given_symbols())

    def __contains__(self, tensor: str) -> bool:
        return tensor in self._open or tensor in self._values

    def __getitem__(self, tensor: str) -> Value:
        if tensor not in self._values:
            declared = self._model.declared(tensor)
            name, element = self._written.get(tensor, tensor), core_type(declared.element)
            dims = self._dims(tensor, declared)
            if 0 in dims:  # as a decoder's cache is at the first step. It holds nothing, so no app need feed it
                require(not is_dynamic(dims), "an empty input cannot have a dynamic batch")
                self.empty_inputs[name] = dims
                self._values[tensor] = self._g.constant(np.zeros(dims, element))
            else:
                self._values[tensor] = self._g.input(name, dims, element)
        return self._values[tensor]

    def finish(self) -> None:
        """Adds the inputs that the user named though no output needs them, and puts all in order."""
        for tensor in self._written:
            self[tensor]
        values = [self._values.get(tensor) for tensor in self._order]
        self._g.graph.feeds = [value for value in values if value is not None and not value.is_constant]

    def overrides(self) -> Iterator[str]:
        """Yields a sentence for each of the user's shapes that departs from the model's."""
        for tensor, shape in self._shapes.items():
            dims = self._model.declared(tensor).dims
            if dims is not None and _departs(shape, dims):
                name = self._written[tensor]
                given = f"{mention('inputs')} gives {name!r} the shape {list(shape)}"
                yield f"{given}, but the model declares {_shown(dims)}."

    def sizes(self, dims: Sequence[int | str | None]) -> list[int | None]:
        """Returns the sizes of a declared shape, with None for each that nothing binds."""
        return [self._size(size, axis) for axis, size in enumerate(dims)]

    def _own(self, name: str) -> str:
        return self._model.find(name) or name

    def _declared_shapes(self) -> Iterator[Sequence[int | str | None]]:
        return (self._model.declared(tensor).dims or () for tensor in self._order)

    def _given_symbols(self) -> Iterator[tuple[str | None, int]]:
        """Yields the sizes that the user's shapes give to the model's symbols. The batch goes by None."""
        for tensor, shape in self._shapes.items():
            for axis, (symbol, size) in enumerate(zip(self._model.declared(tensor).dims or (), shape, strict=False)):
                if size is not None and not isinstance(symbol, int):
                    if symbol is not None:
                        yield symbol, size
                    if self._is_batch(symbol, axis):
                        yield None, size

    def _is_batch(self, symbol: str | None, axis: int) -> bool:
        return axis == 0 if symbol is None else symbol in self._batch_symbols or bool(_BATCH_SYMBOL.fullmatch(symbol))

    def _dims(self, tensor: str, declared: Declared) -> Shape:
        if tensor in self._shapes:
            shape = self._shapes[tensor]
            rank = len(shape if declared.dims is None else declared.dims)
            require(len(shape) == rank, f"the shape {_shown(shape)} has the wrong rank, expected rank {rank}")
            require(None not in shape[1:], f"the shape is {_shown(shape)}, but only its first size may be None")
            return tuple(self._open_batch(0) if size is None else size for size in shape)
        if declared.dims is None:
            example = mention("inputs", {tensor: [1, Blank("sizes")]})
            raise ModelError(f"the model gives no shape for it. Write one, as in {example}")
        sizes = self.sizes(declared.dims)
        if None in sizes:
            wanted = [
                Blank(str(symbol or "size")) if size is None else abs(size)
                for symbol, size in zip(declared.dims, sizes, strict=True)
            ]
            raise ModelError(
                f"the shape {_shown(declared.dims)} has dynamic sizes other than the batch. "
                f"Write the sizes in: {mention('inputs', {tensor: wanted})}"
            )
        return tuple(size for size in sizes if size is not None)

    def _size(self, declared: int | str | None, axis: int) -> int | None:
        if isinstance(declared, int):
            return declared
        if declared is not None and declared in self._symbols:
            return self._symbols[declared]
        if not self._is_batch(declared, axis):
            return None
        return self._symbols.get(None) or self._open_batch(axis)

    def _open_batch(self, axis: int) -> int:
        self.left_batch_open = True
        require(axis == 0 or self._batch != DYNAMIC, f"the batch is axis {axis}, expected the first axis")
        return self._batch


def _may_be_batch(size: int | str | None) -> bool:
    return isinstance(size, str) and not _LENGTH_SYMBOL.fullmatch(size)


def _departs(shape: Sequence[int | None], dims: Sequence[int | str | None]) -> bool:
    if len(shape) != len(dims):
        return True
    return any(isinstance(own, int) and own != (size or 1) for size, own in zip(shape, dims, strict=True))


def _shown(dims: Iterable[int | str | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in dims) + "]"


def _bound(name: str, value: Any, declared: Declared) -> Array:
    """Returns a user's value in the type and shape of the tensor that it stands for."""
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            array = given.astype(core_type(declared.element))
        require(array.dtype.kind == "f" or (array == given).all(), f"the value is not of type {array.dtype}")
        if declared.dims is None:
            return array
        sizes = (1,) * (len(declared.dims) - array.ndim) + array.shape
        dims = tuple(own if isinstance(own, int) else size for own, size in zip(declared.dims, sizes, strict=False))
        check_folded_size(dims, array.dtype)
        return array.reshape(dims) if array.size == np.prod(dims) else np.broadcast_to(array, dims)
    except (ValueError, ModelError) as error:
        wanted = declared.element + ("" if declared.dims is None else _shown(declared.dims))
        problem = f"{mention('constants')} gives {name!r} a value that does not fit its type, {wanted}."
        raise ModelError(problem) from error
