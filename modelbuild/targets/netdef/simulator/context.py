"""An operator as the runtime sets it up at load, and the tables of kernels that run it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias, TypeVar

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.base.op_table import OpTable
from modelbuild.formats.mace.format import Argument, DataFormat, DataType, Message

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Kernel: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Kernel)
_Item = TypeVar("_Item")

TO_NCHW = (0, 3, 1, 2)
TO_NHWC = (0, 2, 3, 1)

KERNELS: OpTable[tuple[str, int], Kernel] = OpTable()  # by operator type and `T`


def kernel(*types: str, takes: Sequence[int] = (DataType.FLOAT,)) -> Callable[[_Function], _Function]:
    """Registers a function of the context, then the inputs, then the arguments as keywords with MACE's defaults."""
    return KERNELS.register(*((name, data_type) for name in types for data_type in takes))


def permuted(items: Sequence[_Item], order: Sequence[int]) -> tuple[_Item, ...]:
    return tuple(items[axis] for axis in order)


@dataclass(eq=False, repr=False)
class KernelContext:
    definition: Message
    arguments: Mapping[str, Argument]
    version: str
    on_gpu: bool = False
    tag: int = DataFormat.NONE  # the layout of rank-4 inputs and outputs, once AUTO is resolved

    @cached_property
    def type(self) -> str:
        return str(self.definition.type)

    @cached_property
    def data_type(self) -> int:
        """What picks the kernel. HALF is a way to store floats, not a kernel of its own."""
        declared = self.integer("T", DataType.FLOAT)
        return DataType.FLOAT if declared == DataType.HALF else declared

    @cached_property
    def output_types(self) -> list[int]:
        return list(self.definition.output_type) or [self.integer("T", DataType.FLOAT)] * len(self.definition.output)

    @cached_property
    def declared_shapes(self) -> list[Shape]:
        return [tuple(shape.dims) for shape in self.definition.output_shape]

    @property
    def declared_order(self) -> Shape:
        """The transposition from a rank-4 output as it is held to the shape that the file declares for it."""
        written = self.integer("data_format")
        if written == DataFormat.AUTO and self.tag == DataFormat.NCHW:
            return TO_NHWC
        return TO_NCHW if written == DataFormat.NCHW and self.tag == DataFormat.NHWC else (0, 1, 2, 3)

    @property
    def channels_first(self) -> bool:
        """Whether a spatial kernel takes its buffers to be NCHW. It never looks at their tags."""
        return not self.on_gpu and self.data_type != DataType.UINT8

    def integer(self, name: str, default: int = 0) -> int:
        value = self.arguments.get(name, default)
        if not isinstance(value, int):
            raise ModelError(f"the argument {name!r} is stored as {type(value).__name__}, expected an int")
        return value

    def remaps(self, rank: int) -> bool:
        """Tells whether the kernel translates arguments from NHWC terms to its NCHW buffer."""
        return rank == 4 and self.channels_first and bool(self.integer("has_data_format"))

    def axis(self, axis: int, rank: int) -> int:
        """Returns the axis of the buffer that an argument names."""
        require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
        return TO_NHWC[axis] if self.remaps(rank) else axis % rank

    def per_axis(self, items: Sequence[_Item]) -> tuple[_Item, ...]:
        """Puts an argument that has an item for each axis into the buffer's order."""
        return permuted(items, TO_NCHW) if self.remaps(len(items)) else tuple(items)

    def image(self, x: Array) -> Array:
        """Returns a spatial kernel's input, channels last."""
        require(x.ndim == 4, f"the input has rank {x.ndim}, expected 4")
        return x.transpose(TO_NHWC) if self.channels_first else x

    def held(self, image: Array) -> Array:
        """Returns a channels-last result, as the spatial kernel leaves it."""
        return image.transpose(TO_NCHW) if self.channels_first else image

    def call(self, function: Kernel, *operands: object) -> Any:
        """Calls a function with the arguments that it names. Like MACE, it ignores the others."""
        keywords = {}
        for name, parameter in _keywords(function).items():
            if name in self.arguments:
                value = keywords[name] = self.arguments[name]
                if not isinstance(value, getattr(parameter.annotation, "__origin__", parameter.annotation)):
                    raise ModelError(f"the argument {name!r} is stored in the wrong field")
            elif parameter.default is parameter.empty:
                raise ModelError(f"the argument {name!r} is missing")
        if not _takes(function, len(operands)):
            raise ModelError(f"the kernel cannot take {len(operands)} inputs")
        return function(self, *operands, **keywords)


_signature = cache(inspect.signature)


@cache
def _takes(function: Kernel, inputs: int) -> bool:
    try:
        _signature(function).bind(None, *range(inputs), **_keywords(function))
    except TypeError:
        return False
    return True


@cache
def _keywords(function: Kernel) -> dict[str, inspect.Parameter]:
    return {name: entry for name, entry in _signature(function).parameters.items() if entry.kind == entry.KEYWORD_ONLY}
