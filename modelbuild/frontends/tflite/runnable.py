"""The model that the reference gives to LiteRT: the user's operators between two sets of tensors.

Three things are spelt out, where LiteRT on the CPU departs from what a file says or leaves it open:

- A hybrid operator rounds its input to 8 bits, and that noise would hide a fault. Its weights go through DEQUANTIZE.
- A fused TANH is ignored. It becomes an operator.
- A detector's unused slots hold whatever was in memory. They are set to zero.
"""

from collections.abc import Collection, Container, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from modelbuild.formats.tflite.model import Model, Operator, Subgraph, Tensor
from modelbuild.frontends.tflite.custom_options import custom_options
from modelbuild.frontends.tflite.network import Network
from modelbuild.frontends.tflite.tensors import ONE_STEP_LAYERS, SEQUENCE_LAYERS, hybrid_weights, narrow_weight
from modelbuild.frontends.tflite.variables import callees

_FUSED = "fused_activation_function"


class Runnable(NamedTuple):
    model: Model  # whose first subgraph keeps the indices of the network's tensors
    was_hybrid: bool


def runnable(network: Network, feeds: Collection[int], fetches: Collection[int], in_place: Container[int]) -> Runnable:
    """Cuts a network. `in_place` are the final states that stand for a variable tensor, which LiteRT overwrites."""
    main = _cut(network.main, feeds, fetches, in_place)
    read = {index for operator in main.operators for index in operator.inputs}
    main.inputs = list(dict.fromkeys([*main.inputs, *(index for index in network.main.inputs if index in read)]))
    subgraphs, places, was_hybrid = [main], dict[int, int](), False
    for subgraph in subgraphs:  # which grows, as calls are found
        was_hybrid |= any(hybrid_weights(operator, subgraph.tensors) for operator in subgraph.operators)
        subgraph.operators = [new for operator in subgraph.operators for new in _spelt_out(operator, subgraph.tensors)]
        for operator in subgraph.operators:
            for name, index in callees(operator).items():
                if index not in places:
                    called, places[index] = network.model.subgraphs[index], len(subgraphs)
                    subgraphs.append(_cut(called, called.inputs, called.outputs, ()))
                operator.options = {**operator.options, name: places[index]}
        _blank_unused(subgraph)
    return Runnable(Model(subgraphs), was_hybrid)


def _cut(subgraph: Subgraph, feeds: Collection[int], fetches: Collection[int], in_place: Container[int]) -> Subgraph:
    """Returns a copy with only the operators that `fetches` need, so that LiteRT need not know the others."""
    tensors, operators = list(subgraph.tensors), list[Operator]()
    fed, needed = set(feeds), set(fetches)
    for operator in reversed(subgraph.operators):
        if not needed.isdisjoint(set(operator.outputs) - fed):
            needed.update(operator.inputs)
            outputs = [_like(tensors, i) if i in fed else i for i in operator.outputs if i not in in_place]
            operators.append(replace(operator, outputs=outputs))
    for index in fed:
        tensors[index] = replace(tensors[index], data=None, sparsity=None)
    inputs = [index for index in feeds if not tensors[index].is_variable]
    return Subgraph(tensors, inputs, [index for index in fetches if index not in in_place], operators[::-1])


def _spelt_out(operator: Operator, tensors: list[Tensor]) -> Iterator[Operator]:
    for index in hybrid_weights(operator, tensors):
        weight, wide = tensors[index], _like(tensors, index, type="FLOAT32", quantization=None)
        assert weight.quantization is not None
        if weight.sparsity or weight.quantization.details or weight.type != "INT8":  # beyond what DEQUANTIZE takes
            tensors[wide].data = narrow_weight(weight, tensors, dynamic=True).array
        else:
            yield Operator("DEQUANTIZE", [index], [wide], version=5)
        operator.inputs = [wide if given == index else given for given in operator.inputs]
    if operator.options.get(_FUSED) == "TANH" and operator.name not in ONE_STEP_LAYERS + SEQUENCE_LAYERS:
        inner = _like(tensors, operator.outputs[0])
        yield replace(operator, outputs=[inner], options={**operator.options, _FUSED: "NONE"})
        yield Operator("TANH", [inner], operator.outputs)
    elif operator.custom_code == "TFLite_Detection_PostProcess":
        yield from _with_slots_cleared(operator, tensors)
    else:
        yield operator


def _with_slots_cleared(operator: Operator, tensors: list[Tensor]) -> Iterator[Operator]:
    options = custom_options(operator.custom_code, operator.custom_options)
    each = options.get("max_classes_per_detection", 1)
    slots = np.arange(options["max_detections"] * each, dtype=np.float32)
    ranks = slots if options.get("use_regular_nms") else slots // each
    *lists, count = operator.outputs
    raw = [_like(tensors, index) for index in lists]
    yield replace(operator, outputs=[*raw, count])
    for before, after, dims in zip(raw, lists, [(1, ranks.size, 1), (1, ranks.size), (1, ranks.size)], strict=True):
        rank, zero = _like(tensors, count, shape=dims, data=ranks), _like(tensors, count, shape=(), data=slots[:1])
        is_used = _like(tensors, count, type="BOOL")
        yield Operator("LESS", [rank, count], [is_used])
        yield Operator("SELECT_V2", [is_used, before, zero], [after])


def _blank_unused(subgraph: Subgraph) -> None:
    """Empties the tensors that nothing uses. LiteRT would check them all, and they may be most of the file."""
    used = {*subgraph.inputs, *subgraph.outputs}
    for operator in subgraph.operators:
        used.update(operator.inputs, operator.outputs, operator.intermediates)
    subgraph.tensors = [tensor if index in used else Tensor("", (1,)) for index, tensor in enumerate(subgraph.tensors)]


def _like(tensors: list[Tensor], index: int, **changes: Any) -> int:
    tensors.append(replace(replace(tensors[index], data=None, sparsity=None), **changes))
    return len(tensors) - 1
