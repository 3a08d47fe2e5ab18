"""Finding the source's node for a model that the compiler refuses, since its error names none."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping

import onnx

from modelbuild.base.errors import ModelError, unsupported
from modelbuild.base.mentions import mention, mention_builder
from modelbuild.graph import Graph, Node
from modelbuild.targets.onnx.cuts import cut_at
from modelbuild.targets.onnx.htp_qdq import quantizer_of
from modelbuild.targets.qnn.process import ProviderError
from modelbuild.targets.qnn.spec import WITHOUT_FLOAT16

# A change of layout adds a suffix to a node's name, and some reasons end by naming the node again.
_UNSUPPORTED = re.compile(
    r"does not support OrtNodeUnit for \w+ node '(.*?)(?:_token_\d+)?': (.*?)(?:\w+ node `.*)?$", re.MULTILINE
)
_HINT = (
    f"Cut the model before that part with {mention('outputs')}, or build it with "
    f"{mention_builder('Onnx', precision='uint8')}, whose runtime can leave that part to the CPU."
)


def refusal(
    error: ProviderError, graph: Graph, model: bytes, compiled: Callable[[bytes], object], soc: str
) -> ModelError:
    """Returns the error for a graph whose written `model` has failed to compile."""
    reasons = _logged(error.log, graph) or {_first_refused(graph, model, compiled): str(error)}
    faults = [fault for node, reason in reasons.items() for fault in node.faults(_explained(node, reason, soc))]
    return unsupported(f"QNN cannot compile this model for {soc}", faults, _HINT)


def _logged(log: str, graph: Graph) -> Mapping[Node, str]:
    """Returns the nodes that the log gives a reason for. The conversions around them are listed too, and left out."""
    nodes = {node.result.label: node for node in graph if node.op_type != "FakeQuantize"}
    return {nodes[name]: reason for name, reason in _UNSUPPORTED.findall(log) if name in nodes}


def _first_refused(graph: Graph, model: bytes, compiled: Callable[[bytes], object]) -> Node:
    """Bisects for the shortest start of the graph that fails. No start ends between a node and its FakeQuantize."""
    whole, nodes = onnx.ModelProto.FromString(model), list(graph)

    def fails(last: int) -> bool:
        start = set(nodes[: last + 1])
        start |= {quantizer for node in start for value in node.results if (quantizer := quantizer_of(value))}
        ends = [value for node in nodes if node in start for value in node.results]
        try:
            compiled(cut_at(whole, [v.label for v in ends if v.is_graph_output() or start.isdisjoint(v.consumers)]))
        except ProviderError:
            return True
        return False

    suspects = [index for index, node in enumerate(nodes) if node.op_type != "FakeQuantize"] or [0]
    return nodes[suspects[bisect_left(suspects, True, hi=len(suspects) - 1, key=fails)]]


def _explained(node: Node, reason: str, soc: str) -> str:
    floats = [value for value in node.operands if value.is_float and not value.is_constant]
    if soc in WITHOUT_FLOAT16 and any(not value.made_by("FakeQuantize") for value in floats):
        return f"its {node.op_type} stays in float, and {soc} has no float arithmetic"
    operands = ", ".join(f"{value.element}{list(value.dims)}" for value in node.operands)
    return f"the compiler refuses {node.op_type} of {operands}: {reason.strip()}"
