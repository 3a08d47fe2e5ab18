"""Normalizations for a chip with no float arithmetic. With weights in float, the HTP computes them in float16."""

import numpy as np

from modelbuild.graph import Graph, QuantParams
from modelbuild.graph.folding import activation_params
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.targets.onnx.htp_qdq import quantized_constant, quantizer_of

_LARGEST_SHIFT = 2**30


def quantize_norms(graph: Graph) -> None:
    """Gives each quantized normalization a scale in uint8 and a shift in int32, as a layer has."""
    for node in graph:
        if node.op_type not in ("InstanceNormalization", "LayerNormalization") or not quantizer_of(node.result):
            continue
        x, scale, shift = node.operands
        if (quantizer := x.made_by("FakeQuantize")) and scale.is_constant and shift.is_constant:
            params = PerTensorParams.over(float(scale.array.min()), float(scale.array.max()))
            step = max(quantizer.attrs["scale"] * params.scale, np.abs(shift.array).max() / _LARGEST_SHIFT)
            shift_params = QuantParams(np.array(step, np.float32), np.array(0, np.int32))
            node.replace_input_with(1, quantized_constant(scale.array, activation_params(**params._asdict())))
            node.replace_input_with(2, quantized_constant(shift.array, shift_params))
