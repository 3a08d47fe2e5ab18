"""A net under construction. Adding an operator also adds whatever its inputs need first.

Every tensor is the plain row-major array that its shape says, so a rank-4 one is NHWC. MACE's float CPU kernels want
images as NCHW instead, which the runtime arranges by itself between operators tagged AUTO and those tagged NHWC.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.base.memo import Memo
from modelbuild.base.op_table import OpTable
from modelbuild.formats.mace.format import Argument, DataFormat, DataType, Eltwise
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, permuted
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.targets.netdef.emitter.tensors import Buffer, BufferView, OperatorDef, integers
from modelbuild.targets.netdef.spec import Options

# MACE puts these on the GPU wherever they stand, and most others if it has put any of their producers there.
_ALWAYS_ON_GPU = frozenset({"Conv2D", "DepthwiseConv2d", "Deconv2D", "DepthwiseDeconv2d", "FullyConnected"})
_NEVER_ON_GPU = frozenset(
    {"ArgMax", "Cast", "Cumsum", "Gather", "MatMul", "Select", "StridedSlice", "Tile", "Transpose"}
)
_IMAGE_SIDE = 8192  # what every OpenCL device allows


class KernelLayout(Enum):
    """What an operator's kernel assumes about a rank-4 input."""

    IMAGE = auto()  # the device's own layout
    EITHER = auto()  # whichever it is told
    PLAIN = auto()  # the order that the shape says


@dataclass(eq=False, repr=False)
class NetBuilder:
    options: Options
    operators: list[OperatorDef] = field(default_factory=list)
    source: str = ""  # the source node that is being emitted
    _derived: Memo[BufferView] = field(default_factory=Memo)

    def input(self, dims: Shape, kind: DataType) -> BufferView:
        image = len(dims) == 4 and kind == DataType.FLOAT  # MACE has no int32 Transpose to apply at the door
        tag = DataFormat.AUTO if image else DataFormat.NONE
        return BufferView.of(Buffer(dims, kind, tag=tag, maybe_on_gpu=self.options.gpu))

    def add(
        self,
        type: str,
        inputs: Sequence[BufferView],
        dims: Shape,
        layout: KernelLayout = KernelLayout.PLAIN,
        /,
        **options: Any,
    ) -> BufferView:
        """Adds an operator with one result. `options` are the keywords of `add_many`."""
        return self.add_many(type, inputs, [dims], layout, **options)[0]

    def add_many(
        self,
        type: str,
        inputs: Sequence[BufferView],
        shapes: Sequence[Shape],
        layout: KernelLayout = KernelLayout.PLAIN,
        /,
        *,
        on_cpu: bool = False,
        params: PerTensorParams | None = None,
        gives: DataType = DataType.FLOAT,
        **arguments: Argument,
    ) -> list[BufferView]:
        """Adds an operator. With `params`, it runs in uint8 and its results have those quantization parameters.

        `on_cpu` is for a form that MACE would place on the GPU and then abort on.
        """
        if params:
            ready = [self._shaped(x) for x in inputs]
            return self._append(type, DataType.UINT8, ready, shapes, DataFormat.AUTO, arguments, params=params)
        # Indices stay int32 and conditions bytes, and everything else is computed in float.
        ready = [
            self._shaped(x if x.buffer.kind == _kind_of(type, at) else self.floats(x)) for at, x in enumerate(inputs)
        ]
        ready = self._apart(ready)
        if layout is KernelLayout.IMAGE and self.options.quantized:
            return [self._channels_first_island(type, ready, shapes[0], arguments)]
        tag = self._tag(layout, ready)
        if self.options.gpu and (
            on_cpu or not (type in _ALWAYS_ON_GPU or fits_gpu_image(*shapes, *(x.dims for x in ready)))
        ):
            ready = [self._off_gpu(x, tag) for x in ready]
        if layout is KernelLayout.EITHER and tag == DataFormat.AUTO:
            arguments["has_data_format"] = 1
        return self._append(type, DataType.FLOAT, ready, shapes, tag, arguments, gives)

    def add_int32(self, type: str, inputs: Sequence[BufferView], dims: Shape, /, **arguments: Argument) -> BufferView:
        """Adds an operator that runs on int32. MACE aborts on such a constant, so each is stored as floats and cast."""
        ready = [self._shaped(self.truncated(self.floats(x) if x.is_constant else x)) for x in inputs]
        return self._append(type, DataType.INT32, self._apart(ready), [dims], DataFormat.NHWC, arguments)[0]

    def floats(self, x: BufferView) -> BufferView:
        """Returns the tensor as floats."""
        if x.buffer.kind == DataType.FLOAT:
            return x
        if x.is_constant:
            return BufferView.constant(x.array)
        return self._converted("Dequantize" if x.is_uint8 else "Cast", x, x.buffer.kind, DataType.FLOAT)

    def truncated(self, x: BufferView) -> BufferView:
        """Returns the tensor as int32."""
        if x.buffer.kind == DataType.INT32:
            return x
        return self._converted("Cast", self.floats(x), DataType.FLOAT, DataType.INT32)

    def as_bytes(self, x: BufferView) -> BufferView:
        """Returns a condition as one byte for each element, in its own shape, since bytes have no Reshape."""
        held = self._shaped(self.floats(x) if x.is_constant else x)
        return self._converted("Cast", held, held.buffer.kind, DataType.UINT8)

    def quantized(self, x: BufferView, params: PerTensorParams) -> BufferView:
        """Returns the tensor quantized to uint8."""
        if x.buffer.params == params:
            return x
        return self._converted("Quantize", self.floats(x), DataType.UINT8, DataType.UINT8, params)

    def exported(self, x: BufferView, kind: DataType) -> Buffer:
        """Returns a buffer of exactly this shape and type."""
        tensor = self._shaped(self.floats(x) if kind == DataType.FLOAT else x)
        if tensor.is_constant:
            tensor = self.copied(self.floats(tensor))
        return (self.truncated(tensor) if kind == DataType.INT32 else tensor).buffer

    def copied(self, x: BufferView) -> BufferView:
        """Makes a buffer of its own. Identity will not do, since it aborts on the GPU."""
        if x.buffer.kind == DataType.INT32:
            return self._append("Cast", DataType.INT32, [x], [x.dims], DataFormat.NHWC, {})[0]
        return self._times_one(x, self._tag(KernelLayout.EITHER, [x]))

    def _apart(self, inputs: list[BufferView]) -> list[BufferView]:
        # MACE 1.0 aborts on an operator that reads one buffer twice.
        if self.options.version != "1.0":
            return inputs
        owners = [_owner(x) for x in inputs]
        return [self.copied(x) if owners[at] in owners[:at] else x for at, x in enumerate(inputs)]

    def _tag(self, layout: KernelLayout, inputs: Sequence[BufferView]) -> DataFormat:
        if layout is KernelLayout.IMAGE:
            return DataFormat.AUTO
        if layout is KernelLayout.PLAIN or self.options.quantized or all(x.rank != 4 for x in inputs):
            return DataFormat.NHWC
        if self.options.version == "1.0" and any(x.is_constant and x.rank == 4 for x in inputs):
            return DataFormat.NHWC  # only 1.1 transposes constants
        follows = any(x.buffer.tag == DataFormat.AUTO or x.buffer.maybe_on_gpu for x in inputs)
        return DataFormat.AUTO if follows else DataFormat.NHWC

    def _shaped(self, x: BufferView) -> BufferView:
        if x.dims == x.buffer.dims:
            return x
        if x.is_constant:
            return self._derived.once(x, lambda: BufferView.of(replace(x.buffer, dims=x.dims, content=x.array)))
        return self._derived.once(x, lambda: self._reshape(x))

    def _reshape(self, x: BufferView) -> BufferView:
        if x.buffer.params:  # Reshape has no uint8 kernel
            quantize = x.made_by("Quantize")
            tensor = BufferView(quantize.inputs[0], x.dims) if quantize else self.floats(x)
            return self.quantized(self._shaped(tensor), x.buffer.params)
        # MACE 1.0 reads the shape from an input. That input would draw 1.1 to the GPU, whatever the ranks.
        held = x.as_held if fits_gpu_image(x.dims, x.buffer.dims) else self._off_gpu(x.as_held, DataFormat.NHWC)
        inputs = [held, integers(x.dims)] if self.options.version == "1.0" else [held]
        return self._append("Reshape", x.buffer.kind, inputs, [x.dims], DataFormat.NHWC, {"dim": x.dims})[0]

    def _converted(
        self, type: str, x: BufferView, kind: DataType, gives: DataType, params: PerTensorParams | None = None
    ) -> BufferView:
        def convert() -> BufferView:
            held = x.as_held
            return self._append(type, kind, [held], [held.dims], DataFormat.NHWC, {}, gives, params)[0]

        return self._derived.once((x.buffer, gives, params), convert).reshaped(*x.dims)

    def _off_gpu(self, x: BufferView, tag: DataFormat) -> BufferView:
        return self._derived.once((x, tag), lambda: self._times_one(x, tag)) if x.buffer.maybe_on_gpu else x

    def _times_one(self, x: BufferView, tag: DataFormat) -> BufferView:
        """Makes a copy, on the CPU: the GPU takes no constant of rank 0."""
        tag = tag if x.rank == 4 else DataFormat.NHWC
        inputs = [x, BufferView.constant(1)] if self.options.gpu else [x]
        (copy,) = self._append("Eltwise", DataType.FLOAT, inputs, [x.dims], tag, {"type": Eltwise.PROD})
        copy.buffer.maybe_on_gpu = False
        return copy

    def _channels_first_island(
        self, type: str, inputs: list[BufferView], dims: Shape, arguments: dict[str, Argument]
    ) -> BufferView:
        # In a uint8 net AUTO means NHWC, though the float kernels still read NCHW.
        x, *rest = inputs
        earlier = x.made_by("Transpose")
        if earlier and earlier.arguments["dims"] == TO_CHANNELS_LAST:
            planar = BufferView.of(earlier.inputs[0])
        else:
            planar = self._derived.once((x, TO_CHANNELS_FIRST), lambda: self._transposed(x, TO_CHANNELS_FIRST))
        shape = permuted(dims, TO_CHANNELS_FIRST)
        (result,) = self._append(type, DataType.FLOAT, [planar, *rest], [shape], DataFormat.NONE, arguments)
        return self._transposed(result, TO_CHANNELS_LAST)

    def _transposed(self, x: BufferView, perm: Shape) -> BufferView:
        shape = permuted(x.dims, perm)
        return self._append("Transpose", DataType.FLOAT, [x], [shape], DataFormat.NHWC, {"dims": perm})[0]

    def _append(
        self,
        type: str,
        kind: DataType,
        inputs: Sequence[BufferView],
        shapes: Sequence[Shape],
        tag: DataFormat,
        arguments: dict[str, Argument],
        gives: DataType | None = None,
        params: PerTensorParams | None = None,
    ) -> list[BufferView]:
        if 4 not in map(len, shapes) and all(x.rank != 4 for x in inputs):
            tag = DataFormat.NONE
        operator = OperatorDef(type, kind, [x.buffer for x in inputs], {**arguments, "data_format": tag}, self.source)
        on_gpu = self.options.gpu and _is_drawn_to_gpu(type, inputs)
        operator.outputs = [Buffer(dims, gives or kind, params, None, operator, tag, on_gpu) for dims in shapes]
        self.operators.append(operator)
        return [BufferView.of(buffer) for buffer in operator.outputs]


def fits_gpu_image(*shapes: Shape) -> bool:
    """Tells whether each shape of rank 2 or 4 makes a small enough image, at four channels to a pixel."""
    images = [(dims[0], 1, 1, dims[1]) if len(dims) == 2 else dims for dims in shapes if len(dims) in (2, 4)]
    return all(max(n * h, w * -(-c // 4)) <= _IMAGE_SIDE for n, h, w, c in images)


def _is_drawn_to_gpu(type: str, inputs: Sequence[BufferView]) -> bool:
    drawn = any(x.buffer.maybe_on_gpu and (x.rank == 4 or type == "Softmax") for x in inputs)
    return type in _ALWAYS_ON_GPU or (drawn and type not in _NEVER_ON_GPU)


def _owner(x: BufferView) -> object:
    """Returns the buffer whose memory a computed tensor is a view of."""
    if reshape := x.made_by("Reshape"):
        return _owner(BufferView.of(reshape.inputs[0]))
    return object() if x.is_constant else x.buffer


def _kind_of(type: str, position: int) -> DataType:
    """Returns the type that a float operator reads one of its inputs as."""
    if position > 0 and type in ("Gather", "Reshape", "Split", "StridedSlice", "SumGroup", "Tile"):
        return DataType.INT32
    return DataType.UINT8 if (type, position) == ("Select", 0) else DataType.FLOAT


# Each takes the net, the operands and, by keyword, the attributes. A result may have any shape of the right size.
EMITTERS: OpTable[str, Callable[..., BufferView | Sequence[BufferView]]] = OpTable()
emits = EMITTERS.register
