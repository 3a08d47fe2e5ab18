"""The constants of a graph's file, each under a name of its own."""

import numpy as np

from modelbuild.base.arrays import Array, DeferredArray
from modelbuild.formats.equal_arrays import EqualArrays
from modelbuild.graph.encoding import Encoding
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.structure import Graph, Value, unique_name

_SHARED_ELEMENTS = 8  # equal parameters of up to this size are written once


class Constants:
    """Stores each constant on first use, under a `wish` for its name, or the nearest name that is free."""

    def __init__(self, graph: Graph, *, ties_quantized: bool) -> None:
        self.arrays: dict[str, Array | DeferredArray] = {}
        self.names: dict[Value, str] = {}
        self.quantized: dict[str, list[str]] = {}  # the stored operands of the DequantizeLinear that gives each
        self.taken = {value.label for value in graph.values()}
        self._ties_quantized = ties_quantized
        self._matrices: EqualArrays[str] = EqualArrays()
        self._parameters: dict[object, str] = {}

    def add(self, constant: Value, wish: str) -> str:
        if params := constant.quant_params:
            name = unique_name(wish, self.taken)
            codes = self.stored(params.quantize(constant.array), f"{name}:codes")
            self.quantized[name] = [codes, *self.params(params, name)]
        elif isinstance(constant.content, DeferredArray):
            name = self._new(constant.content, wish)
        else:
            name = self.stored(constant.array, wish)
        self.names[constant] = name
        return name

    def params(self, params: QuantParams | Encoding, stem: str) -> list[str]:
        return [self.stored(params.scale, f"{stem}:scale"), self.stored(params.zero_point, f"{stem}:zero_point")]

    def stored(self, array: Array, wish: str) -> str:
        if array.size <= _SHARED_ELEMENTS and array.dtype == np.int64:
            if (key := (array.shape, array.tobytes())) not in self._parameters:
                self._parameters[key] = self._new(array, wish)
            return self._parameters[key]
        if self._ties_quantized and array.ndim > 1 and array.itemsize == 1:
            return self._matrices.get(array) or self._matrices.add(array, self._new(array, wish))
        return self._new(array, wish)

    def _new(self, array: Array | DeferredArray, wish: str) -> str:
        name = unique_name(wish, self.taken)
        self.arrays[name] = array
        return name
