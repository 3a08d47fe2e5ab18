"""Complex tensors, which may be made, moved, multiplied and taken apart, but be no input or output."""

from collections.abc import Sequence
from typing import Any

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers import arithmetic
from modelbuild.frontends.tensorflow.readers.table import Complex, filler, reads, reads_complex
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import broadcast

_LINEAR = (
    *("Add", "AddN", "AddV2", "BroadcastTo", "ConcatV2", "EnsureShape", "ExpandDims", "Fill", "GatherV2", "Identity"),
    *("Mean", "MirrorPad", "Neg", "Pack", "Pad", "Reshape", "ReverseV2", "Roll", "SelectV2", "Slice", "Split"),
    *("SplitV", "Squeeze", "StopGradient", "StridedSlice", "Sub", "Sum", "Tile", "Transpose", "Unpack", "ZerosLike"),
)


@reads("Complex")
def from_parts(g: Builder, real: Value, imaginary: Value) -> Complex:
    dims = broadcast(real.dims, imaginary.dims)
    return Complex(decompositions.broadcast_to(g, real, dims), decompositions.broadcast_to(g, imaginary, dims))


@reads("Real", "Imag")
def component(g: Builder, z: Complex, *, op: str) -> Value:
    return z.real if op == "Real" else z.imaginary


@reads("ComplexAbs")
def magnitude(g: Builder, z: Complex) -> Value:
    return g.Sqrt(_squared_magnitude(g, z))


@reads("Angle")
def angle(g: Builder, z: Complex) -> Value:
    return arithmetic.angle(g, z.imaginary, z.real)


@reads("Conj")
def conjugate(g: Builder, z: Complex) -> Complex:
    return Complex(z.real, g.Neg(z.imaginary))


@reads_complex(*_LINEAR)
def part_by_part(g: Builder, *operands: Value | Complex, op: str, **attributes: Any) -> list[Complex]:
    reals, imaginaries = (reads.read(g, op, _parts(operands, part), attributes) for part in ("real", "imaginary"))
    return list(map(Complex, reals, imaginaries))


@reads_complex("Rank", "Shape", "Size")
def measure(g: Builder, z: Complex, *, op: str, **attributes: Any) -> Sequence[Value]:
    return reads.read(g, op, [z.real], attributes)


@reads_complex("Cast")
def cast(g: Builder, z: Complex, *, DstT: str, Truncate: bool = False) -> Value | Complex:
    """Drops the imaginary part for a real type."""
    require(DstT != "bool", "a complex tensor is cast to bool, expected a numeric type")
    return z if DstT.startswith("complex") else arithmetic.cast(g, z.real, DstT=DstT, Truncate=Truncate)


@reads_complex("Mul")
def multiply(g: Builder, a: Complex, b: Complex) -> Complex:
    a, b = (b, a) if filler(a.imaginary) == 0 else (a, b)
    real, imaginary = g.Mul(a.real, b.real), g.Mul(a.imaginary, b.real)
    if filler(b.imaginary) == 0:  # a mask or a gain
        return Complex(real, imaginary)
    return Complex(g.Sub(real, g.Mul(a.imaginary, b.imaginary)), g.Add(imaginary, g.Mul(a.real, b.imaginary)))


@reads_complex("Div", "RealDiv")
def divide(g: Builder, a: Complex, b: Complex) -> Complex:
    product, divisor = multiply(g, a, conjugate(g, b)), _squared_magnitude(g, b)
    return Complex(g.Div(product.real, divisor), g.Div(product.imaginary, divisor))


@reads_complex("Exp")
def exponential(g: Builder, z: Complex) -> Complex:
    radius = g.Exp(z.real)
    return Complex(g.Mul(radius, g.Cos(z.imaginary)), g.Mul(radius, g.Sin(z.imaginary)))


def _squared_magnitude(g: Builder, z: Complex) -> Value:
    return g.Add(g.Mul(z.real, z.real), g.Mul(z.imaginary, z.imaginary))


def _parts(operands: Sequence[Value | Complex], part: str) -> list[Value]:
    return [getattr(operand, part) if isinstance(operand, Complex) else operand for operand in operands]
