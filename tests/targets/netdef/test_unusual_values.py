"""Wrapping integers, infinities, NaN and long sums: the emitter's forms are right, and the plain ones would not be."""

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.targets.netdef.emitter import accuracy
from tests.support.graphs import assert_close, graph_of, weights
from tests.support.netdef import emit
from tests.support.netdef_graphs import conv
from tests.support.unusual_graphs import (
    EXAMPLES,
    in_numpy,
    random_integer_graph,
    random_non_finite_graph,
    typed_graph,
)

RUNTIMES = [{}, {"runtime": "gpu"}, {"version": "1.0"}]
GUARDED = """
    at_least minimum to_bool maximum_of_masked pool_of_masked long_mean long_mean_after_conv sum_of_prime_length
    long_softmax large_instance_norm large_pool long_integer_sum low_byte signed_byte frame_difference int16_product
""".split()  # noqa: SIM905


@pytest.mark.parametrize("options", RUNTIMES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_are_right(name, options, tmp_path):
    graph, feeds, wanted = EXAMPLES[name]()
    assert_close(emit(graph, tmp_path, **options).run(feeds), wanted, 2e-5)


@pytest.mark.parametrize("name", GUARDED)
def test_the_simulator_shows_what_goes_wrong_without_the_guards(name, tmp_path, monkeypatch):
    monkeypatch.setattr(accuracy, "guarded", lambda graph, options: graph)
    monkeypatch.setattr(accuracy, "long_sums", lambda options, node: None)
    monkeypatch.setattr(accuracy, "divisions_by_zero", lambda graph: set())
    graph, feeds, wanted = EXAMPLES[name]()
    emitted = emit(graph, tmp_path, runtime="gpu" if name == "maximum_of_masked" else "cpu")
    (port,) = emitted.manifest.outputs
    fed = {each.artifact_name: each.to_artifact(feeds[each.name]) for each in emitted.manifest.inputs}
    raw = emitted.program.run(fed)[port.artifact_name]  # as the app gets it, not narrowed to the source's type
    with pytest.raises(AssertionError):
        assert_close({"y": raw.ravel()}, {"y": port.to_artifact(wanted["y"]).ravel()}, 2e-5)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_with_infinities_and_nan(seed, tmp_path):
    graph, feeds = random_non_finite_graph(seed)
    wanted = in_numpy(graph, feeds)
    assert_close(emit(graph, tmp_path, **RUNTIMES[seed % 3]).run(feeds), wanted)


def test_random_integer_graphs_are_exact_or_refused(tmp_path):
    refusals = []
    for seed in range(100):
        options = RUNTIMES[seed % 3]
        graph, feeds = random_integer_graph(seed, largest=2**19 if "runtime" in options else 2**26)
        wanted = in_numpy(graph, feeds)["y"]
        try:
            emitted = emit(graph, tmp_path, **options)
        except ModelError as error:
            refusals.append(str(error))
        else:
            np.testing.assert_array_equal(emitted.run(feeds)["y"], wanted, err_msg=f"seed {seed}")
    assert 0 < len(refusals) < 25
    assert all("holds integers as float32" in message for message in refusals)


@pytest.mark.parametrize(
    "body",
    [
        lambda g, a, b: g.Cast(a, to="uint8"),
        lambda g, a, b: g.Cast(g.Sub(a, b), to="float32"),
        lambda g, a, b: g.Equal(a, b),
        lambda g, a, b: g.Less(g.Neg(a), b),
        lambda g, a, b: g.Div(a, 7),
        lambda g, a, b: g.Min(a, 2**31 - 1),
        lambda g, a, b: g.ReduceMax(g.Pad(g.Transpose(a, perm=(1, 0)), pads=(1, 0, 0, 1), value=5), axes=[0]),
        lambda g, a, b: g.Where(g.Greater(a, b), a, np.int32([1, 2])),
    ],
)
@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_the_cpu_keeps_every_digit_of_int32_inputs(body, version, tmp_path):
    a = np.int32([[2**31 - 2, -(2**31) + 3], [2**24 + 1, 1_700_000_001]])
    feeds = {"a": a, "b": a - np.int32([[1, 0], [1, -1]])}
    graph = typed_graph(body, **feeds)
    wanted = in_numpy(graph, feeds)["y"]
    np.testing.assert_array_equal(emit(graph, tmp_path, version=version).run(feeds)["y"], wanted)


def test_fp16_weights_keep_whole_numbers(tmp_path):
    feeds = {"x": np.int32([1, 1, 1])}
    graph = typed_graph(lambda g, x: g.Add(x, np.int32([2049, 4099, 3])), **feeds)
    assert emit(graph, tmp_path, precision="fp16").run(feeds)["y"].tolist() == [2050, 4100, 4]


def test_a_where_between_finite_images_stays_on_the_gpu(tmp_path):
    emitted = emit(EXAMPLES["finite_where"]()[0], tmp_path, runtime="gpu")
    assert not any(operation.falls_back for operation in emitted.program.operations())


def test_the_gpu_keeps_its_own_sums_over_an_image(tmp_path):
    def body(g, x):
        return g.ReduceMean(g.Relu(g.InstanceNormalization(conv(g, x, 4), *weights(2, 4), epsilon=1e-5)), axes=[2, 3])

    emitted = emit(graph_of(body, x=(1, 3, 256, 256)), tmp_path, runtime="gpu")
    assert emitted.types == ["Conv2D", "InstanceNorm", "Reduce"]


@pytest.mark.parametrize("options", RUNTIMES)
def test_round_keeps_infinities_and_huge_values(options, tmp_path):
    x = np.float32([[np.inf, -np.inf, 2**24 + 2, 2**23 - 0.5, 2.5, -1.5, 0.49, 3]])
    got = emit(graph_of(lambda g, x: g.Round(x), x=x.shape), tmp_path, **options).run({"x": x})
    assert got["y"].tolist() == np.round(x).tolist()
