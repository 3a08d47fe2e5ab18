"""The table of TensorFlow's readers, and what several of them need: parameters, and moves between layouts."""

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require, require_choice
from modelbuild.base.frozen import frozen
from modelbuild.frontends.table import Readers, number
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import integers, shown

# What the operands already tell: their types and their number.
_OPERAND_FACTS = (
    *("T", "TArgs", "TI", "Taxis", "Tblock_shape", "Tcrops", "Tdim", "Tidx", "Tindices", "Tk", "Tlen", "Tmultiples"),
    *("Tpaddings", "Tparams", "Tperm", "Tshape", "Tshift", "Tindex", "Index", "SrcT", "U", "index_type", "shape_type"),
    *("N", "num_args", "num_host_args", "Ta", "Tb", "Tnumsegments", "Tsegmentids", "T_threshold"),
)
# Which of its kernels TensorFlow should choose.
_KERNEL_HINTS = ("grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu")
# The readers that make a tensor of a new type name these. For the others they too only repeat an operand's type.
_RESULT_TYPES = ("dtype", "element_dtype", "Tcomplex", "Tout", "Treal")

reads = Readers(on_request=(*_OPERAND_FACTS, *_KERNEL_HINTS, *_RESULT_TYPES))
reads_complex = Readers(on_request=_OPERAND_FACTS)  # these come first for a node with a complex operand


@frozen
class Complex:
    """Holds a complex tensor, which the core graph lacks, as two real ones."""

    real: Value
    imaginary: Value


def integer(operand: Value) -> int:
    return int(number(operand))


def real(operand: Value) -> float:
    return float(number(operand))


def vector(operand: Value) -> Shape:
    return integers(operand.array.ravel())


def require_valid_indices(bad_indices_policy: str) -> None:
    require(bad_indices_policy != "IGNORE", "bad_indices_policy='IGNORE' is not supported")


def onnx_pads(pairs: Value) -> Shape:
    """Returns TensorFlow's `[[before, after], ...]` in ONNX's order."""
    require(pairs.dims[1:] == (2,), f"paddings have shape {shown(pairs.dims)}, expected [axes, 2]")
    return integers(pairs.array.T.ravel())


def filled_like(g: Builder, number: float, like: Value) -> Value:
    """Returns a tensor of one number, with another's shape and type."""
    return decompositions.broadcast_to(g, g.constant(number, like.element), like.dims)


def filler(x: Value) -> float | None:
    """Returns the one number that is known to fill a tensor, even one with a dynamic batch."""
    repeat = x.made_by("RepeatBatch")
    return (repeat.operands[0] if repeat else x).scalar


def is_channels_last(data_format: str) -> bool:
    require_choice("data_format", data_format, ("NHWC", "NDHWC", "NCHW", "NCDHW"))
    return data_format.endswith("C")


def to_core(g: Builder, x: Value, data_format: str = "NHWC") -> Value:
    """Returns an image or a volume with its channels first."""
    require(x.rank == len(data_format), lambda: f"{shown(x.dims)} is not {data_format}")
    return decompositions.move_axis(g, x, -1, 1) if is_channels_last(data_format) else x


def from_core(g: Builder, x: Value, data_format: str = "NHWC") -> Value:
    """Undoes `to_core`."""
    return decompositions.move_axis(g, x, 1, -1) if is_channels_last(data_format) else x


def along_channels(g: Builder, entries: Value, rank: int, data_format: str) -> Value:
    """Returns a vector with one entry for each channel, shaped to broadcast against a tensor of the given rank."""
    require(entries.rank == 1, lambda: f"a parameter has shape {shown(entries.dims)}, expected a vector")
    return entries if is_channels_last(data_format) else g.Reshape(entries, shape=entries.dims + (1,) * (rank - 2))
