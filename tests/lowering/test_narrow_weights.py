"""Which weights int8-weights rounds, and that the check tells that rounding from a fault."""

import numpy as np
import pytest

from modelbuild.formats.mace import format
from modelbuild.formats.mace.weights import WeightFile
from modelbuild.lowering.narrow_weights import narrow_weights
from modelbuild.spec.precision import INT8_WEIGHTS
from tests.support.checking import command, convert, source
from tests.support.graphs import graph_of, weights
from tests.support.narrow_sources import DYNAMIC, tied


def narrowed(weight):
    graph = graph_of(lambda g, x: g.Gemm(x, weight, np.zeros(len(weight))), x=(1, weight.shape[1]))
    narrow_weights(graph, INT8_WEIGHTS)
    return next(iter(graph)).operands[1]


def test_each_output_channel_is_rounded_to_its_own_255_levels():
    weight = weights(40, 64) * np.float32(10) ** np.arange(-20, 20, dtype=np.float32)[:, None]
    weight[3] = 0
    rounded = narrowed(weight)
    assert rounded.encoding.element == "int8"
    assert (abs(rounded.array - weight).max(1) <= abs(weight).max(1) / 253).all()


@pytest.mark.parametrize(
    "weight",
    [
        weights(16, 32),
        weights(2000, 2),
        np.where(np.eye(64), -np.inf, weights(64, 64)),
        np.where(np.eye(64), -1e4, weights(64, 64)),
        np.arange(4096.0).reshape(64, 64),
    ],
    ids=["small", "short rows", "infinite", "masked", "whole numbers"],
)
def test_weights_that_would_gain_little_or_be_ruined_stay_floats(weight):
    kept = narrowed(weight)
    assert kept.encoding is None
    np.testing.assert_array_equal(kept.array, np.float32(weight))


def test_the_check_passes_right_int8_weights_and_fails_one_wrong_channel(tmp_path):
    text = "(float[4,96] x) => (float[4,96] y) { a = MatMul(x, v)\n b = Tanh(a)\n y = MatMul(b, w) }"
    v, w = weights(96, 96, seed=1) / 10, weights(96, 96, seed=2)
    right = source(tmp_path / "right.onnx", text, v=v, w=w)
    convert(right, "--precision", "int8-weights")
    w[:, 7] *= 0.7  # which leaves the cosine above 0.999
    wrong = convert(source(tmp_path / "wrong.onnx", text, v=v, w=w), "--precision", "int8-weights", "--no-check")
    assert command("check", wrong, right).status == 1


def test_a_dynamic_range_source_passes_its_check_on_a_target_of_floats(tmp_path):
    assert convert(DYNAMIC["MatMulInteger"](tmp_path), to="netdef").exists()


def test_equal_tensors_share_their_bytes_in_mace_s_weight_file():
    net, file, table = format.NetDef(), WeightFile(), weights(30, 8)
    arrays = [table, table + 1, table.copy().reshape(30, 8, 1, 1)]
    assert [file.add(net, str(index), array).offset for index, array in enumerate(arrays)] == [0, table.nbytes, 0]
    assert file.size == 2 * table.nbytes


@pytest.mark.parametrize(("target", "precision"), [("onnx", "uint8"), ("litert", "int8")])
def test_tied_weights_are_stored_once_when_activations_are_quantized_too(tmp_path, target, precision):
    model = tied(tmp_path)
    np.savez(tmp_path / "ids.npz", ids=np.random.default_rng(0).integers(0, 300, (16, 1, 2)))
    artifact = convert(model, "--precision", precision, "--calibration", tmp_path / "ids.npz", to=target)
    assert artifact.stat().st_size < 0.3 * model.stat().st_size


@pytest.mark.parametrize("target", ["onnx", "litert"])
def test_4_bit_blocks_with_an_8_bit_input_pass_the_check_of_every_layer(tmp_path, target):
    model = DYNAMIC["MatMulNBits"](tmp_path)
    assert command("check", convert(model, to=target), model, "--layers").status == 0
