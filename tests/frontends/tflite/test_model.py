"""Signatures and names, large and damaged files, and the reference's process."""

import os
import random
import signal
import struct
import sys
import tracemalloc

import numpy as np
import pytest

from modelbuild.base import limits
from modelbuild.base.errors import ModelError, UsageError
from modelbuild.formats.tflite.model import Signature
from modelbuild.frontends.opening import open_model
from modelbuild.frontends.request import Request
from modelbuild.frontends.table import Readers
from modelbuild.frontends.translation import translate
from tests.support.graphs import assert_close, feeds_for, ops, run_graph, weights
from tests.support.sources import case, case_names, read, reference, refusal
from tests.support.tflite_files import Net, assert_as_litert, fed, one_operator, saved, scales


def labels(values):
    return [value.label for value in values]


def two_signatures(folder, first="serving_default"):
    (negating := Net()).op("NEG", fed(3))
    (raising := Net()).op("EXP", fed(3))
    signatures = [Signature("exp", 1, {"x": 0}, {"power": 1}), Signature(first, 0, {"x": 0}, {"y": 1})]
    return saved(folder, negating, raising, signatures=signatures)


def test_signature_is_chosen_as_for_a_saved_model(tmp_path):
    path = two_signatures(tmp_path)
    assert ops(read(path)) == ["Neg"]
    chosen = read(path, signature="exp")
    assert (ops(chosen), labels(chosen.feeds), labels(chosen.fetches)) == (["Exp"], ["x"], ["power"])
    assert "one of 'exp', 'negate'" in refusal(two_signatures(tmp_path, "negate"))
    assert "has no signatures" in refusal(one_operator(tmp_path, "NEG", fed(3)), signature="exp")
    with pytest.raises(UsageError, match=r"`signature`.* is for a SavedModel or a"):
        read(case("onnx_lstm")[0], tmp_path, signature="exp")


def test_ports_that_share_a_key_or_a_tensor_stay_apart(tmp_path):
    (net := Net()).op("NEG", fed(3))
    path = saved(tmp_path, net, signatures=[Signature("run", 0, {"x": 0}, {"x": 1, "again": 1, "echo": 0})])
    x = weights(3)
    wanted = {"x_1": -x, "again": -x, "echo": x}
    assert_close(run_graph(read(path), {"x": x}), wanted)
    assert_close(reference("tflite", path, ["x"], list(wanted)).run({"x": x}), wanted)
    assert labels(read(path, inputs={"t0": [5]}, outputs=["t1"]).fetches) == ["t1"]


def test_nameless_and_like_named_tensors_stay_apart(tmp_path):
    net = Net()
    net.op("EXP", net.op("NEG", net.op("SIN", fed(3))))
    for tensor, name in zip(net.subgraph.tensors, ["a", "a", "", "a_1"], strict=True):
        tensor.name = name
    path = saved(tmp_path, net)
    assert open_model("tflite", [path], Readers()).tensors() == ["a", "a_2", "tensor_2", "a_1"]
    assert_as_litert(path)


def test_model_is_cut_at_quantized_tensors_and_before_what_litert_lacks(tmp_path):
    net, steps = Net(), [fed(4, type="INT8", quantization=scales(0.5, 1))]
    net.op("Unknown", net.op("RELU", net.op("QUANTIZE", fed(4), gives=steps), gives=steps), custom=b"")
    path, feeds, wanted = (
        saved(tmp_path, net),
        {"t1": np.float32([-2, 0.6, 1.4, 99])},
        {"t2": np.array([0, 0.5, 1.5, 63])},
    )
    assert_close(run_graph(read(path, inputs={"t1": [4]}, outputs=["t2"]), feeds), wanted)
    assert_close(reference("tflite", path, ["t1"], ["t2"]).run(feeds), wanted)


def test_only_the_batch_may_stay_dynamic(tmp_path):
    path = one_operator(tmp_path, "NEG", fed(-1, -1, 3))
    assert "dynamic sizes other than the batch" in refusal(path)
    assert assert_as_litert(path, inputs={"t0": [None, 5, 3]}).feeds[0].dims == (-1, 5, 3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs sparse files")
def test_buffer_past_two_gigabytes(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_FILE_BYTES", 100)
        path = one_operator(tmp_path, "ADD", fed(3), weights(3))
    content, far = path.read_bytes(), 5 * 2**30
    with path.open("wb") as file:
        file.write(content.replace(struct.pack("<Q", len(content) - 12), struct.pack("<Q", far))[:-12])
        file.seek(far)
        file.write(content[-12:])
    feeds = feeds_for(graph := read(path))
    assert_close(run_graph(graph, feeds), wanted := {"t2": feeds["t0"] + weights(3)})
    assert_close(reference("tflite", path, ["t0"], ["t2"]).run(feeds), wanted)
    path.unlink()


def test_crash_in_litert_is_an_error(tmp_path):
    running = reference("tflite", one_operator(tmp_path, "NEG", fed(3)), ["t0"], ["t1"])
    os.kill(running._interpreter.process.pid, signal.SIGTERM)
    with pytest.raises(ModelError, match="LiteRT cannot run it: its process ended"):
        running.run({"t0": weights(3)})


def test_reference_without_the_extra_names_it(tmp_path, monkeypatch):
    (tmp_path / "ai_edge_litert.py").write_text("raise ModuleNotFoundError(name='ai_edge_litert')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModelError, match=r"pip install .*\[litert\]"):
        reference("tflite", one_operator(tmp_path, "NEG", fed(3)), ["t0"], ["t1"])


def test_literts_refusal_is_passed_on(tmp_path):
    path = one_operator(tmp_path, "NEG", fed(3), version=99)
    with pytest.raises(ModelError, match=r"LiteRT cannot load it: .*version '99'"):
        reference("tflite", path, ["t0"], ["t1"])


def mutated(content, choices):
    """Overwrites a few bytes or words, with the numbers that offsets, counts and sizes are most hurt by."""
    damaged = bytearray(content)
    for _ in range(choices.randint(1, 3)):
        at = choices.randrange(8, len(content) - 4)
        if choices.random() < 0.5:
            damaged[at] = choices.choice([0, 1, 2, 127, 255, choices.randrange(256)])
        else:
            struct.pack_into("<i", damaged, at & ~3, choices.choice([0, 1, -1, 3, 40, 2**15, 2**31 - 1, -(2**31)]))
    return damaged


@pytest.mark.parametrize("name", case_names("tflite"))
def test_damaged_file_is_read_or_refused_in_little_memory(tmp_path, name):
    content, choices, refused = case(name)[0][0].read_bytes(), random.Random(name), 0
    tracemalloc.start()
    try:
        for attempt in range(60):
            (path := tmp_path / f"{attempt}.tflite").write_bytes(mutated(content, choices))
            try:
                translate(open_model("tflite", [path], Readers()), Request())
            except ModelError:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    assert refused
