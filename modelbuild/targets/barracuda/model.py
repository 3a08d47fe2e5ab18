"""What a `.nn` file holds. The numbers are the file format's, and the names are those that Unity's tools show."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import IntEnum

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.frozen import frozen

CLASSIC_VERSION = 16  # every release loads it
METADATA_VERSION = 18
TYPED_VERSION = 20  # the first with half-precision weights
WEIGHT_ALIGNMENT = 16


class Type(IntEnum):
    Nop = 0
    Dense = 1
    MatMul = 2
    Dense3 = 3
    Conv2D = 20
    DepthwiseConv2D = 21
    Conv2DTrans = 22
    Upsample2D = 23
    MaxPool2D = 25
    AvgPool2D = 26
    GlobalMaxPool2D = 27
    GlobalAvgPool2D = 28
    Border2D = 29
    Conv3D = 30
    Upsample3D = 33
    Border3D = 39
    Activation = 50
    ScaleBias = 51
    Normalization = 52
    LRN = 53
    Dropout = 60
    RandomNormal = 64
    RandomUniform = 65
    Multinomial = 66
    OneHot = 67
    TopKIndices = 68
    TopKValues = 69
    NonZero = 70
    RoiAlign = 72
    Add = 100
    Sub = 101
    Mul = 102
    Div = 103
    Pow = 104
    Min = 110
    Max = 111
    Mean = 112
    ReduceMax = 124
    ReduceMean = 125
    ReduceMin = 126
    ReduceProd = 127
    ReduceSum = 128
    Greater = 140
    GreaterEqual = 141
    Less = 142
    LessEqual = 143
    Equal = 144
    LogicalOr = 145
    LogicalAnd = 146
    LogicalNot = 147
    LogicalXor = 148
    Where = 149
    Sign = 150
    Pad2DReflect = 160
    Pad2DSymmetric = 161
    Pad2DEdge = 162
    ArgMax = 163
    ArgMin = 164
    ConstantOfShape = 199
    Flatten = 200
    Reshape = 201
    Transpose = 202
    Gather = 205
    DepthToSpace = 206
    SpaceToDepth = 207
    Expand = 208
    Resample2D = 209
    Concat = 210
    StridedSlice = 211
    Tile = 212
    Shape = 213
    NonMaxSuppression = 214
    LSTM = 215
    ScatterND = 216
    Load = 255


class Activation(IntEnum):
    Identity = 0
    Relu = 1
    Softmax = 2
    Tanh = 3
    Sigmoid = 4
    Elu = 5
    Relu6 = 6
    LeakyRelu = 7
    Selu = 8
    Swish = 9
    LogSoftmax = 10
    Softplus = 11
    PRelu = 13
    HardSigmoid = 21
    Abs = 100
    Neg = 101
    Ceil = 102
    Clip = 103
    Floor = 104
    Round = 105
    Reciprocal = 110
    Sqrt = 111
    Pow = 112
    Exp = 113
    Log = 114
    Acos = 200
    Acosh = 201
    Asin = 202
    Asinh = 203
    Atan = 204
    Atanh = 205
    Cos = 206
    Cosh = 207
    Sin = 208
    Sinh = 209
    Tan = 210
    Erf = 211


REDUCTIONS = (Type.ReduceMax, Type.ReduceMean, Type.ReduceMin, Type.ReduceProd, Type.ReduceSum)
PADS = (Type.Border2D, Type.Pad2DReflect, Type.Pad2DSymmetric, Type.Pad2DEdge)

# A tensor has eight axes: S, R, N, T, D, H, W, C. Most have only these four.
IMAGE_AXES = (2, 5, 6, 7)
# In version 16 these number the four axes, and the other layers the eight.
FOUR_AXIS_TYPES = (*REDUCTIONS, Type.Concat, Type.Gather)


@frozen
class Dataset:
    """A named constant. The array's shape is the one stored."""

    name: str
    values: Array


@frozen
class Layer:
    """One operator and the tensor that it makes. The defaults are the values that mean "not set"."""

    name: str
    type: Type
    inputs: Sequence[str] = ()
    datasets: Sequence[Dataset] = ()
    activation: Activation = Activation.Identity
    pad: Sequence[int] = ()
    stride: Sequence[int] = ()
    pool: Sequence[int] = ()
    axis: int = -1
    alpha: float = 1.0
    beta: float = 0.0

    @property
    def kind(self) -> str:
        """The type's name, or the function's for an Activation layer."""
        return self.activation.name if self.type is Type.Activation else self.type.name


@frozen
class Memory:
    """An input that the application feeds with an output of the step before."""

    shape: Shape
    input: str
    output: str


@frozen
class BarracudaModel:
    version: int
    inputs: Mapping[str, Shape]
    outputs: Sequence[str]
    layers: Sequence[Layer]
    memories: Sequence[Memory] = ()
    half: bool = False
    provenance: Sequence[str] = ("", "", "")  # the source's format, its version, and the producer
    warnings: Sequence[tuple[str, str]] = ()  # a layer's name and a message
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def results(self) -> list[str]:
        """The outputs, then the memories' outputs."""
        return list(dict.fromkeys([*self.outputs, *(memory.output for memory in self.memories)]))


class Release(IntEnum):
    """A file can be written for any of these Barracuda releases."""

    V1 = 1
    V2 = 2
    V3 = 3

    @classmethod
    def named(cls, version: str) -> "Release":
        return {release.version: release for release in cls}[version]

    @property
    def version(self) -> str:
        """As the `version` option spells it."""
        return f"{self.value}.0"


_TYPES_OF_V2 = (
    Type.ArgMax, Type.ArgMin, Type.Conv3D, Type.Dense3, Type.LSTM, Type.MatMul, Type.Sign, Type.Tile,
    Type.TopKIndices, Type.TopKValues, Type.Where,
)  # fmt: skip
_ACTIVATIONS_OF_V2 = (
    Activation.Acos, Activation.Acosh, Activation.Asin, Activation.Asinh, Activation.Atan, Activation.Atanh,
    Activation.Cos, Activation.Cosh, Activation.Round, Activation.Sin, Activation.Sinh, Activation.Softplus,
    Activation.Tan,
)  # fmt: skip
_ACTIVATIONS_OF_V3 = (Activation.Erf, Activation.HardSigmoid)


def first_release(kind: Type | Activation) -> Release:
    """Returns the first release that has a layer. Before it, the layer throws or, worse, copies its input."""
    if isinstance(kind, Type):
        return Release.V2 if kind in _TYPES_OF_V2 else Release.V1
    if kind in _ACTIVATIONS_OF_V3:
        return Release.V3
    return Release.V2 if kind in _ACTIVATIONS_OF_V2 else Release.V1
