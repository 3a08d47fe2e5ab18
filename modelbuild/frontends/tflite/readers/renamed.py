"""The operators that are TensorFlow's, with the same operands in the same order."""

from collections.abc import Sequence
from typing import Any

from modelbuild.formats.tflite.model import Tensor
from modelbuild.frontends.tensorflow.readers.table import reads as tensorflow_readers
from modelbuild.frontends.tflite.readers.table import as_tensorflow, reads
from modelbuild.graph import Builder, Value

# TensorFlow has these in camel case.
_SAME_WORDS = """
    ABS ADD_N ARG_MAX ARG_MIN ATAN2 BITWISE_XOR BROADCAST_ARGS BROADCAST_TO BUCKETIZE CEIL COMPLEX_ABS COS CUMSUM
    DEPTH_TO_SPACE ELU EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL IMAG
    LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM
    MEAN MINIMUM MIRROR_PAD NEG NOT_EQUAL ONE_HOT PACK PAD POW RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE RANK REAL
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 RIGHT_SHIFT ROUND RSQRT SCATTER_ND SEGMENT_SUM
    SELECT SELECT_V2 SHAPE SIGN SIN SLICE SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE
    SQUEEZE SUM TANH TILE TRANSPOSE UNPACK UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_SUM WHERE ZEROS_LIKE
"""
_OPERATORS = {name: name.title().replace("_", "") for name in _SAME_WORDS.split()} | {
    "BATCH_MATMUL": "BatchMatMulV2",
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "FAKE_QUANT": "FakeQuantWithMinMaxArgs",
    "LOCAL_RESPONSE_NORMALIZATION": "LRN",
    "LOGISTIC": "Sigmoid",
    "PADV2": "PadV2",
    "REDUCE_ALL": "All",
    "REDUCE_ANY": "Any",
    "REDUCE_MAX": "Max",
    "REDUCE_MIN": "Min",
    "REDUCE_PROD": "Prod",
    "RFFT2D": "RFFT2D",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
}
_OPTIONS = {"num_splits": "num_split", "radius": "depth_radius"}

reads.allow_padding(*_OPERATORS)  # TensorFlow's table then decides


@reads(*_OPERATORS)
def as_in_tensorflow(g: Builder, *operands: Value, op: str, **options: Any) -> Sequence[Any]:
    """Hands a node to TensorFlow's reader, which refuses any option that it does not take."""
    attributes = {
        _OPTIONS.get(name, name): value.lower() if name.endswith("_type") else value for name, value in options.items()
    }
    return tensorflow_readers.read(g, _OPERATORS[op], operands, attributes)


@reads("MULTINOMIAL")
def multinomial(g: Builder, logits: Value, count: Value, *, output_tensors: Sequence[Tensor], **seeds: int) -> Value:
    return as_tensorflow(g, "Multinomial", logits, count, output_dtype=output_tensors[0].type.lower(), **seeds)
