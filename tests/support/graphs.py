"""Building small core graphs, and running them in onnxruntime."""

import numpy as np
import onnx
import onnxruntime

from modelbuild.graph import Builder, Value
from modelbuild.graph.files import serialized
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, at_batch
from modelbuild.graph.table import OPERATORS, OperatorKind
from modelbuild.targets.protocol import port_for


def weights(*dims, seed=None):
    """Seeded normal numbers; by default, the same for the same shape."""
    return np.random.default_rng([len(dims), *dims] if seed is None else seed).normal(size=dims).astype(np.float32)


def graph_of(body, **shapes):
    """The graph of `body(g, *inputs)`, with float inputs of these shapes and outputs named y, or y0, y1 and so on."""
    g = Builder()
    results = body(g, *(g.input(name, dims) for name, dims in shapes.items()))
    if isinstance(results, Value):
        g.output(results, "y")
    else:
        for index, result in enumerate(results):
            g.output(result, f"y{index}")
    return g.finish()


def feeds_for(graph, batch=2, seed=0):
    """Seeded inputs. Integers are 0 or 1."""
    random = np.random.default_rng(seed)

    def draw(value):
        dims = at_batch(value.dims, batch)
        return np.asarray(random.normal(size=dims) if value.is_float else random.integers(0, 2, dims), value.element)

    return {value.label: draw(value) for value in graph.feeds}


def run_graph(graph, feeds):
    """A channels-first graph's outputs by name, after checking that it is valid ONNX with the shapes it claims."""
    content = b"".join(serialized(graph))
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(content, options)
    return dict(zip((value.label for value in graph.fetches), session.run(None, feeds), strict=True))


def ops(graph):
    return [node.op_type for node in graph]


def assert_close(got, wanted, tolerance=1e-5):
    """Equal names and shapes, and numbers that agree relative to the largest."""
    assert list(got) == list(wanted)
    for name, expected in wanted.items():
        assert got[name].shape == expected.shape, name
        expected = expected.astype(np.float64)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-6)
        np.testing.assert_allclose(
            got[name].astype(np.float64), expected, rtol=0, atol=tolerance * largest, err_msg=name
        )


def run_laid_out(graph, feeds):
    """The outputs of a graph after the layout pass, fed and read in the source's layouts."""
    g = Builder()
    values = {value: g.input(value.label, value.dims, value.element) for value in graph.feeds}
    for node in graph:
        first, *rest = (values.get(value, value) for value in node.operands)
        wrapped = graph.channels_last and OPERATORS[node.op_type].kind is OperatorKind.SPATIAL
        results = g.repeat(node, g.Transpose(first, perm=TO_CHANNELS_FIRST) if wrapped else first, *rest)
        for old, new in zip(node.results, results, strict=True):
            values[old] = g.Transpose(new, perm=TO_CHANNELS_LAST) if wrapped else new
    for value in graph.fetches:
        g.output(values[value], value.label)
    fed = {value.label: port_for(value).to_artifact(feeds[value.label]) for value in graph.feeds}
    results = run_graph(g.finish(), fed)
    return {value.label: port_for(value).to_source(results[value.label]) for value in graph.fetches}
