"""Float graphs, emitted and then run from their bytes."""

import numpy as np
import pytest

from modelbuild.base.errors import ModelError, UsageError
from modelbuild.formats.mace import format
from modelbuild.graph import decompositions
from modelbuild.spec.precision import UINT8
from modelbuild.targets.netdef.spec import Options
from modelbuild.targets.netdef.target import TARGET
from tests.support.graphs import assert_close, feeds_for, graph_of, run_graph, weights
from tests.support.netdef import emit
from tests.support.netdef_graphs import EXAMPLES, IMAGE, conv, dense

RUNTIMES = [{}, {"runtime": "gpu"}, {"version": "1.0"}, {"runtime": "gpu", "version": "1.0"}]


def assert_right_everywhere(make, folder):
    feeds = feeds_for(make())
    wanted = run_graph(make(), feeds)
    for options in RUNTIMES:
        assert_close(emit(make(), folder, **options).run(feeds), wanted, 2e-5)


def classifier():
    def body(g, x):
        stem = g.Relu(g.BatchNormalization(conv(g, x, 8, pads=(1, 1, 1, 1)), *weights(2, 8)))
        stem = g.name(stem, "stem")
        branch = g.Clip(conv(g, stem, 8, group=8, pads=(1, 1, 1, 1)), low=0, high=6)
        pooled = g.MaxPool(g.Concat(g.Add(stem, branch), stem, axis=1), kernel_shape=(2, 2), strides=(2, 2))
        hidden = g.Relu(dense(g, decompositions.flatten(g, g.name(pooled, "pooled")), 10))
        return g.Softmax(g.Mul(dense(g, hidden), 0.01), axis=1)

    return graph_of(body, x=(1, 3, 8, 6))


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_trap_is_avoided(name, tmp_path):
    assert_right_everywhere(EXAMPLES[name], tmp_path)


@pytest.mark.parametrize("options", RUNTIMES)
def test_a_plain_cnn_is_its_layers_and_nothing_else(tmp_path, options):
    emitted = emit(classifier(), tmp_path, **options)
    layers = [
        "Conv2D",
        "DepthwiseConv2d",
        "Eltwise",
        "Concat",
        "Pooling",
        "FullyConnected",
        "FullyConnected",
        "Softmax",
    ]
    assert emitted.types == layers
    assert not any(operation.falls_back for operation in emitted.program.operations())


@pytest.mark.parametrize("name", ["splice", "if_defined_cached", "sum_group", "lstm_nonlinear", "subsample"])
def test_a_kaldi_operator_is_one_mace_operator(tmp_path, name):
    (node,) = EXAMPLES[name]()
    assert emit(EXAMPLES[name](), tmp_path).types == [node.op_type]


def test_layers_lead_from_source_names_to_the_simulator_s_trace(tmp_path):
    feeds = feeds_for(classifier())
    emitted = emit(classifier(), tmp_path)
    traced = emitted.program.trace({"x": emitted.manifest.inputs[0].to_artifact(feeds["x"])})
    stem = next(port for port in emitted.layers if port.name == "stem")
    front = graph_of(
        lambda g, x: g.Relu(g.BatchNormalization(conv(g, x, 8, pads=(1, 1, 1, 1)), *weights(2, 8))), x=(1, 3, 8, 6)
    )
    assert_close({"y": stem.to_source(traced[stem.artifact_name])}, run_graph(front, feeds))


@pytest.mark.parametrize("runtime", ["cpu", "gpu"])
def test_fp16_halves_the_weights_and_keeps_float32_at_the_ends(tmp_path, runtime):
    feeds = feeds_for(classifier())
    full = emit(classifier(), tmp_path, runtime=runtime).net.data_size
    emitted = emit(classifier(), tmp_path, runtime=runtime, precision="fp16")
    assert emitted.net.data_size <= full // 2 + 8
    assert {info.data_type for info in [*emitted.net.input_info, *emitted.net.output_info]} == {format.DataType.FLOAT}
    assert_close(emitted.run(feeds), run_graph(classifier(), feeds), 1e-2)


@pytest.mark.parametrize("magnitude", [1e-9, 1e9])
def test_fp16_leaves_a_tensor_that_it_cannot_hold(tmp_path, magnitude):
    def make():
        return graph_of(lambda g, x: g.Mul(x, weights(5) * np.float32(magnitude)), x=(2, 5))

    feeds = feeds_for(make())
    assert_close(emit(make(), tmp_path, precision="fp16").run(feeds), run_graph(make(), feeds))


def test_obfuscation_keeps_only_the_names_that_an_app_needs(tmp_path):
    feeds = feeds_for(classifier())
    assert b"stem" in emit(classifier(), tmp_path).path.read_bytes()
    emitted = emit(classifier(), tmp_path, obfuscate=True)
    assert b"stem" not in emitted.path.read_bytes()
    assert b"pooled" not in emitted.path.read_bytes()
    assert_close(emitted.run(feeds), run_graph(classifier(), feeds))


def test_winograd_marks_the_3x3_convolutions_of_stride_1(tmp_path):
    graph = graph_of(lambda g, x: conv(g, conv(g, x), strides=(2, 2)), x=IMAGE)
    net = emit(graph, tmp_path, runtime="gpu", winograd=4).net
    assert [format.arguments(operator).get("wino_block_size") for operator in net.op] == [4, None]


def test_version_1_0_is_a_bare_net(tmp_path):
    for version in ("1.0", "1.1"):
        assert format.read(emit(classifier(), tmp_path, version=version).path.read_bytes()).version == version


def test_an_unrolled_layer_stores_its_weights_once(tmp_path):
    def body(g, x):
        zeros = np.zeros((1, 1, 16))
        return g.apply("LSTM", x, weights(1, 64, 8), weights(1, 64, 16), weights(1, 128), zeros, zeros)[1]

    sizes = [emit(graph_of(body, x=(steps, 1, 8)), tmp_path).net.data_size for steps in (2, 12)]
    assert sizes[1] < 1.2 * sizes[0]


def test_convolution_weights_are_not_copied():
    filters = weights(4, 6, 3, 3)
    artifact = TARGET.emit(graph_of(lambda g, x: g.Conv(x, filters, np.zeros(4)), x=IMAGE), Options())
    assert np.shares_memory(np.asarray(artifact.files[1][0]), filters)


def test_a_net_without_weights_still_has_a_weight_file_that_mace_accepts(tmp_path):
    assert emit(graph_of(lambda g, x: g.Relu(x), x=IMAGE), tmp_path).path.with_suffix(".data").stat().st_size > 0


def test_all_that_has_no_exact_form_is_refused_at_once(tmp_path):
    graph = graph_of(lambda g, x: [g.RandomNormalLike(x), g.RandomUniformLike(x)], x=IMAGE)
    with pytest.raises(ModelError, match=r"(?s)MACE has no RandomNormalLike.*MACE has no RandomUniformLike"):
        emit(graph, tmp_path)


def test_uint8_is_refused_on_the_gpu(tmp_path):
    with pytest.raises(UsageError, match="CPU only"):
        emit(classifier(), tmp_path, runtime="gpu", precision="uint8")


def test_the_table_of_operators_follows_the_options():
    assert TARGET.operators(Options())["HardSigmoid"] == "native"
    assert TARGET.operators(Options("gpu"))["HardSigmoid"] == "rewritten"
    assert TARGET.operators(Options(precision=UINT8))["HardSigmoid"] == "float"
    assert "Multinomial" not in TARGET.operators(Options())
