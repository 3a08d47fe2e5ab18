"""What the HTP runs with no CPU beside it: the Onnx target's QDQ forms, and a rewrite or a refusal for the rest."""

from dataclasses import replace
from typing import Any

import numpy as np

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.decompositions import move_axis
from modelbuild.graph.operators.elementwise import COMPARISONS, STEPS
from modelbuild.lowering.legalization import Action, lower_nodes, standard_rewrite
from modelbuild.lowering.onnx_rules import legalize_for_onnxruntime
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.lowering.quantization_config import WEIGHTED, QuantizationConfig, WeightType
from modelbuild.lowering.rewrites import special_functions
from modelbuild.spec.precision import UINT16
from modelbuild.targets.onnx import htp, htp_qdq
from modelbuild.targets.onnx import legalize as onnx_legalize
from modelbuild.targets.onnx.runtime_limits import HTP_MAX_RANK
from modelbuild.targets.onnx.spec import Options as OnnxOptions
from modelbuild.targets.qnn.norms import quantize_norms
from modelbuild.targets.qnn.spec import WITHOUT_FLOAT16, Options

RUNTIME = "the HTP"
OPSET = 21  # the first with 16-bit QuantizeLinear

# The operators that were seen to be right on the emulator, in the forms that `htp.action_for` leaves.
_NATIVE = frozenset(
    {"Identity", "FakeQuantize", "Cast", "Reshape", "Transpose", "Concat", "Split", "Slice", "Gather", "Pad", "Tile"}
    | {"DepthToSpace", "SpaceToDepth", "Resize", "GridSample", "MaxPool", "AveragePool", "LSTM", "GRU", *WEIGHTED}
    | {"InstanceNormalization", "LayerNormalization", "LRN", "Softmax", "LogSoftmax", "CumSum", "ArgMax", "ArgMin"}
    | {"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "TopK", "Where", "And", "Or", "Xor", "Not", *COMPARISONS}
    | {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Abs", "Neg", "Sign", "Floor", "Ceil", "Round"}
    | {"Sqrt", "Exp", "Log", "Sin", "Cos", "Tan", "Atan", "Sigmoid", "Tanh", "Softplus", "Gelu"}
    | {"Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Selu", "HardSigmoid", "HardSwish"}
)
# What is done for the others, where it is not their standard rewrite.
_LACKING: dict[str, Action] = {
    "Acosh": special_functions.acosh_by_log,
    "Asinh": special_functions.asinh_by_log,
    "Atanh": special_functions.atanh_by_log,
    "NonMaxSuppression": "there is no kernel for it, and float16 cannot rank boxes and their overlaps exactly",
    "ReduceProd": "there is no kernel for it, and partial products have no range that integers or float16 could hold",
}
# The operators that take no integers, and what is done there.
_FLOAT_ONLY: dict[str, Action] = {
    "MatMul": "the operands are integers, expected floats",
    "Neg": standard_rewrite("Neg"),
    "Pad": standard_rewrite("Pad"),
    "Pow": "the operands are integers, expected floats",
    "ReduceMean": "the operand holds integers, expected floats",
}
# In 16 bits these lose less when quantized than in float16, which some chips lack.
_SMOOTH = frozenset({"Exp", "Div", "Sqrt"})
_ELEMENTS = ("float32", "int32", "int64", "uint8", "bool")
_INT32 = np.iinfo(np.int32)


def legalize(graph: Graph, options: Options) -> Graph:
    guards = [_in_uint16] * (options.precision == UINT16) + [htp.without_erf, htp.action_for, _operator, _tensors]
    return legalize_for_onnxruntime(graph, OPSET, *guards, runtime=RUNTIME)


def legalize_qdq(graph: Graph, options: Options) -> Graph:
    graph = htp_qdq.settle(legalize(graph, options))
    if options.soc in WITHOUT_FLOAT16:
        quantize_norms(graph)
    actions = {node: _quantized_in_uint16(node) for node in graph if options.precision == UINT16}
    return lower_nodes(graph, actions, runtime=RUNTIME)


def in_float(op: str, options: Options) -> bool:
    return op in onnx_legalize.IN_FLOAT and not (options.precision == UINT16 and op in _SMOOTH)


def quantization_config(options: Options) -> QuantizationConfig:
    config = onnx_legalize.quantization_config(OnnxOptions(options.precision))
    onnx_has_kernel, quantized = config.has_kernel, _SMOOTH if options.precision == UINT16 else ()
    assert onnx_has_kernel
    return replace(
        config,
        activations=options.precision.activations,
        float_type="float16",
        has_kernel=lambda node: node.op_type in quantized or onnx_has_kernel(node),
        per_channel=dict.fromkeys(WEIGHTED, WeightType("int8", -127, 127, zero_point=0)),
        constant_types=dict.fromkeys(("Gather", "PRelu"), WeightType()),  # tables stay small, and a slope must be
        narrow_right_operand=True,
        ties_tables=False,  # the compiler stores each operator's weights in a layout of its own
    )


def _quantized_in_uint16(node: Node) -> Action:
    if node.op_type == "FakeQuantize" and PerTensorParams(**node.attrs).element == "uint8":
        return _widened
    return _log_in_float if node.op_type == "Log" and node.operands[0].made_by("FakeQuantize") else None


def _widened(g: Builder, x: Value, *, scale: float, zero_point: int) -> Value:
    """Requantizes the rows of an 8-bit table to 16 bits, since not every operator takes operands of both."""
    lookup = x.made_by("Gather")
    rows = g.again(x) if lookup and lookup.operands[0].is_constant else x
    ratio = STEPS["uint16"] // STEPS["uint8"]
    return g.FakeQuantize(rows, scale=scale / ratio, zero_point=zero_point * ratio, element="uint16")


def _log_in_float(g: Builder, x: Value) -> Value:
    """Keeps a Log from running quantized, which gives the lowest value everywhere in uint16."""
    return g.Log(g.Mul(x, 1.0))


def _tensors(node: Node) -> Action:
    for value in (*node.operands, *node.results):
        if value.rank > HTP_MAX_RANK and (value.is_graph_output() or not (value.producer or value.is_constant)):
            return f"{value.label!r} has rank {value.rank}, expected at most {HTP_MAX_RANK} in an input or an output"
        if value.element.name not in _ELEMENTS and not value.is_constant:
            return f"a tensor has type {value.element}, expected one of {', '.join(_ELEMENTS)}"
        if value.is_constant and value.element == np.int64 and value.size:
            ends = int(value.array.min()), int(value.array.max())
            if outside := [end for end in ends if not _INT32.min <= end <= _INT32.max]:
                is_bound = node.op_type in ("Min", "Max")
                return _with_int32_bounds if is_bound else f"a constant is {outside[0]:,}, but int64 is held as int32"
    return None


def _with_int32_bounds(g: Builder, *operands: Value) -> Value:
    return g.again(*(value.array.clip(_INT32.min, _INT32.max) if value.is_constant else value for value in operands))


def _operator(node: Node) -> Action:
    op = node.op_type
    if op == "Cast" and node.result.element == np.int64 and node.operands[0].element != np.int32:
        return _cast_by_int32
    if op in _FLOAT_ONLY and not node.result.is_float:
        return _FLOAT_ONLY[op]
    if op in _NATIVE and not _is_rarer_form(node):
        return None
    return _LACKING.get(op) or standard_rewrite(op) or f"{RUNTIME} has no {op}, and no exact form of it"


def _is_rarer_form(node: Node) -> bool:
    if node.op_type == "GridSample":
        return node.result.rank != 4 or node.attrs["mode"] == "cubic"
    return node.op_type in ("LSTM", "GRU") and not node.operands[-1].is_float  # with a length for each sequence


def _in_uint16(node: Node) -> Action:
    op, last = node.op_type, node.operands[-1]
    # HardSigmoid's result has a fixed scale, which a Reshape that follows takes for its own.
    # Softplus can be off by 0.01, quantized or in float, which is hundreds of 16-bit steps.
    if op in ("HardSigmoid", "LRN", "Softplus") or (op == "PRelu" and not last.is_constant):
        return standard_rewrite(op)
    if op == "Min" and last.is_float and last.scalar == 0 and node.operands[0].dims == node.result.dims:
        return lambda g, x, zero: g.Clip(x, high=0)  # the Min wraps round at the top of its range
    return _transposed_product if op == "MatMul" and node.operands[0].is_constant else None


def _transposed_product(g: Builder, a: Value, b: Value) -> Value:
    """Puts a constant matrix on the right, the only side on which it may have fewer bits than the other."""
    return move_axis(g, g.MatMul(move_axis(g, b, -1, -2), move_axis(g, a, -1, -2)), -1, -2)


def _cast_by_int32(g: Builder, x: Value, **_: Any) -> Value:
    return g.again(g.Cast(x, to="int32"))
