import numpy as np
import onnx
import pytest

from tests.support.graphs import ops, run_graph, weights
from tests.support.sources import case, read, refusal


def kaldi_file(folder, text, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 4, opset_import: ["ai.kaldi.dnn": 7]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in initializers.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def test_state_is_found_and_ports_have_a_fixed_order(tmp_path):
    graph = read(case("kaldi_dynamic_lstm")[0], tmp_path)
    assert graph.state == {f"lstm.{name}_trunc.IfDefined": f"lstm.{name}_trunc" for name in "cr"}
    assert [value.label for value in graph.feeds] == ["input", *graph.state]
    assert [value.label for value in graph.fetches] == ["final", *graph.state.values()]
    assert "DynamicLSTM" in ops(graph)


def test_state_whose_output_nothing_makes_is_refused(tmp_path):
    source = kaldi_file(tmp_path, "(float[1, 4, 1] x, float[1, 4, 1] gone) => (y, gone) { y = Relu(x) }")
    model = onnx.load(source)
    model.graph.input[1].name = "gone.IfDefined"
    onnx.save(model, source)
    assert "'gone': the tensor is needed, but nothing in the model makes it" in refusal(source)


def test_cut_carries_no_state(tmp_path):
    graph = read(case("kaldi_ifdefined")[0], tmp_path, outputs=["hidden"])
    assert (graph.state, len(graph.feeds), len(graph.fetches)) == ({}, 1, 1)


@pytest.mark.parametrize(
    ("node", "frames"),
    [
        ("Subsample<forward_indexes = [0, 3]>", [1, 4]),
        ("ReplaceIndex<forward_indexes = [0, 0, 0], value = 0>", [1, 1, 1]),
        ("IfDefined<offset = -2, forward_indexes = [-1, -1, 0, 1]>", [0, 0, 1, 2]),
        ("Offset<offset = 2>", [3, 4, 4, 4]),
        ("Offset<offset = -1, start_index = 0, end_index = 1, input_time_range = [-2, 1]>", [2, 3]),
    ],
)
def test_frames_picked(tmp_path, node, frames):
    graph = read(kaldi_file(tmp_path, f"(float[1, 4, 1] x) => (y) {{ y = {node}(x) }}"))
    assert run_graph(graph, {"x": np.float32([[[1], [2], [3], [4]]])})["y"].ravel().tolist() == frames


@pytest.mark.parametrize(
    ("options", "moments"),
    [
        ("include_variance = 0", [[3], [1]]),
        ("include_variance = 1, variance_floor = 0.25", [[3, 2], [1, 0.5]]),
        ("include_variance = 1, output_stddevs = 0", [[3, 13], [1, 1]]),
    ],
)
def test_statistics_are_pooled_over_each_window(tmp_path, options, moments):
    node = f"ExtractPooling<forward_indexes = [0, 4, 0, 2], counts = [4.0, 2.0], num_log_count = 1, {options}>"
    graph = read(kaldi_file(tmp_path, f"(float[1, 4, 1] x) => (y) {{ y = {node}(x) }}"))
    got = run_graph(graph, {"x": np.float32([[[1], [1], [5], [5]]])})["y"]
    np.testing.assert_allclose(got[0], np.c_[np.log([4, 2]), moments], rtol=1e-6)


def test_lstm_with_a_longer_delay_is_interleaved_lstms(tmp_path):
    def run(frames, delay):
        steps = list(range(len(frames[0])))
        attributes = f"""forward_indexes = {steps}, out_cache_indexes = {steps[-delay:]}, prev_out_dim = 2,
            cell_cache_indexes = {steps[-delay:]}, prev_cell_dim = 3, prev_out_delay = {-delay},
            prev_cell_delay = {-delay}, bias_a = 0, bias_b = 0"""
        node = f"y, r, c = DynamicLSTM<{attributes}>(x, outs, cells, wa, p, wb)"
        states = {"outs": np.ones((1, delay, 2), "f"), "cells": np.ones((1, delay, 3), "f")}
        tensors = {"wa": weights(12, 7), "p": weights(3, 3), "wb": weights(4, 3), **states}
        source = kaldi_file(tmp_path, f"(float[1, {len(steps)}, 5] x) => (y, r, c) {{ {node} }}", **tensors)
        return run_graph(read(source), {"x": frames})

    x = weights(1, 6, 5)
    both = run(x, 2)
    for phase in (0, 1):
        for name, alone in run(x[:, phase::2], 1).items():
            np.testing.assert_allclose(both[name][:, phase::2], alone, atol=1e-6)


@pytest.mark.parametrize(
    ("output", "node", "reason"),
    [
        ("float[1, 2, 2] y", "Relu(x)", "left out a Subsample"),
        ("y", "Gemm<num_blocks = 2>(x, w)", "attribute 'num_blocks'"),
        ("y", "Subsample<forward_indexes = [4]>(x)", "outside the input's 4"),
        ("y", "ExtractPooling<forward_indexes = [-1, -1], counts = [0.0]>(x)", "frames -1 to -1 are pooled"),
        ("y", "ExtractPooling<forward_indexes = [0, 1], counts = [1.0], compute_input_indexes = [0]>(x)", "among 1"),
        ("y", "BatchNorm(x, w, w)", "training mode"),
    ],
)
def test_refusals(tmp_path, output, node, reason):
    source = kaldi_file(tmp_path, f"(float[1, 4, 2] x) => ({output}) {{ y = {node} }}", w=weights(2, 2))
    assert reason in refusal(source)
