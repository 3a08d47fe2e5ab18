"""The two rewrites in nnlib's prepare step that change what a graph computes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.targets.hexagon import nnlib
from modelbuild.targets.hexagon.simulator.convolution import takes_image_kernel
from modelbuild.targets.hexagon.simulator.nodes import NnlibNode, NodeInput

_SUPERNODES = ("Supernode_8x8p32to8", "Supernode_8x8p8to8")
_FILTER, _STRIDE, _MIN, _MAX, _SCALES = 1, 6, 10, 11, 12  # places among a Supernode's inputs
_ZERO = NodeInput(-1)  # no file can hold this id


def prepare(nodes: Sequence[NnlibNode], constants: dict[NodeInput, Array]) -> None:
    """Points Supernodes at the ranges that nnlib gives them. A folded Relu stays, as it then changes nothing."""
    constants[_ZERO] = np.zeros((1, 1, 1, 1), np.float32)
    graph = _PreparedGraph(nodes, constants)
    for node in nodes:
        if node.type == "QuantizedRelu_8":
            graph.fold_relu(node)
    for node in nodes:
        if node.type == nnlib.CONCAT:
            with node.blamed():
                graph.unite_ranges(node)


class _PreparedGraph:
    def __init__(self, nodes: Sequence[NnlibNode], constants: dict[NodeInput, Array]) -> None:
        self._constants = constants
        self._nodes = {node.id: node for node in nodes}
        self._consumers: dict[int, set[int]] = defaultdict(set)
        for node in nodes:
            for edge in node.inputs:
                self._consumers[edge.node].add(node.id)
        self._folded: set[int] = set()

    def fold_relu(self, relu: NnlibNode) -> None:
        """Turns a Relu that alone reads Supernodes into a minimum of 0 in their ranges."""
        for source in self._range_sources(relu):
            if source is None or source.type not in _SUPERNODES:
                return
            source.inputs[_MIN] = _ZERO
        self._folded.add(relu.id)

    def unite_ranges(self, concat: NnlibNode) -> None:
        """Gives Supernodes that feed only a Concat the union of their ranges, which loses any Relu that lay in them."""
        if concat.shapes[0][1:3] == (1, 1) or any(len(self._consumers[edge.node]) > 1 for edge in _data(concat)):
            return
        sources = [self._blocked_supernode_behind(edge) for edge in _data(concat)]
        supernodes = [source for source in sources if source]
        if len(supernodes) == len(sources):
            in_place = all(node.shapes[0][3] % 32 == 0 for node in supernodes)
            if in_place and len(set(_data(concat))) < len(supernodes):
                raise ModelError("prepare fails where a Concat takes whole blocks of one Supernode twice")
            for end, pick in ((_MIN, min), (_MAX, max)):
                widest = pick((node.inputs[end] for node in supernodes), key=lambda edge: self._constants[edge].item())
                for node in supernodes:
                    node.inputs[end] = widest

    def _range_sources(self, consumer: NnlibNode) -> Iterator[NnlibNode | None]:
        """Yields the nodes that choose the ranges of what `consumer` reads, or None for one that others read too."""
        for edge in _data(consumer):
            source = self._nodes.get(edge.node) if len(self._consumers[edge.node]) == 1 else None
            if source and source.type in ("QuantizedMaxPool_8", nnlib.CONCAT):
                yield from self._range_sources(source)
            else:
                yield source

    def _blocked_supernode_behind(self, edge: NodeInput) -> NnlibNode | None:
        """Returns the Supernode whose range an edge carries, if it works in blocks of 32 channels."""
        node = self._nodes.get(edge.node)
        while node and (node.type == "QuantizedMaxPool_8" or node.id in self._folded):
            node = self._nodes.get(node.inputs[0].node)
        if not node or node.type not in _SUPERNODES:
            return None
        weights, stride, *_ = (self._constants[node.inputs[place]] for place in (_FILTER, _STRIDE, _MIN, _MAX))
        return None if takes_image_kernel(weights.shape[2], stride.shape[2], len(node.inputs) > _SCALES) else node


def _data(node: NnlibNode) -> Sequence[NodeInput]:
    """Returns the edges that bring a node its quantized values."""
    return node.inputs[1 : 1 + len(node.inputs) // 3] if node.type == nnlib.CONCAT else node.inputs[:1]
