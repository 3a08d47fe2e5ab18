import tracemalloc

import numpy as np

from modelbuild.graph.files import read_graph, write_graph
from modelbuild.stages import fuse
from tests.support.graphs import graph_of, ops, weights

LAYERS, CHANNELS = 12, 128


def test_folded_weights_are_written_one_layer_at_a_time(tmp_path):
    kernel, scales = weights(CHANNELS, CHANNELS, 3, 3), weights(LAYERS, CHANNELS)

    def body(g, x):
        for scale in scales:
            x = g.BatchNormalization(g.Conv(x, kernel, weights(CHANNELS), pads=(1, 1, 1, 1)), scale, scale)
        return x

    write_graph(graph_of(body, x=(1, CHANNELS, 4, 4)), tmp_path / "graph")
    tracemalloc.start()
    fuse.run(graph=tmp_path / "graph", fused=tmp_path / "fused")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * kernel.nbytes
    fused = read_graph(tmp_path / "fused")
    assert ops(fused) == ["Conv"] * LAYERS
    for node, scale in zip(fused, scales, strict=True):
        np.testing.assert_array_equal(node.operands[1].array, kernel * scale[:, None, None, None])
