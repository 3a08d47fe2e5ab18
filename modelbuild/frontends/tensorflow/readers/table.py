"""The table of TensorFlow's readers."""

from modelbuild.frontends.table import Readers

# What the operands already tell: their types and their number.
_OPERAND_FACTS = (
    *("T", "TArgs", "TI", "Taxis", "Tblock_shape", "Tcrops", "Tdim", "Tidx", "Tindices", "Tk", "Tlen", "Tmultiples"),
    *("Tpaddings", "Tparams", "Tperm", "Tshape", "Tshift", "Tindex", "Index", "SrcT", "U", "index_type", "shape_type"),
    *("N", "num_args", "num_host_args", "Ta", "Tb"),
)
# Which of its kernels TensorFlow should choose.
_KERNEL_HINTS = ("grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu")
# The readers that make a tensor of a new type name these. For the others they too only repeat an operand's type.
_RESULT_TYPES = ("dtype", "element_dtype", "Tcomplex", "Tout", "Treal")

reads = Readers(on_request=(*_OPERAND_FACTS, *_KERNEL_HINTS, *_RESULT_TYPES))
