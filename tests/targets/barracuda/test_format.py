import contextlib
import struct
import tracemalloc

import numpy as np
import pytest

import modelbuild
from modelbuild.base.errors import ModelError
from modelbuild.targets.barracuda.cuts import cuts
from modelbuild.targets.barracuda.model import Layer, Type
from modelbuild.targets.barracuda.reader import read, recognizes
from modelbuild.targets.barracuda.writer import write
from tests.support.barracuda import ACCEPTED, VECTORS, Converted, datasets, file_of, worker_of
from tests.support.graphs import feeds_for, graph_of, weights


def vector(name):
    return (VECTORS / "accepted" / name / "model.nn").read_bytes()


@pytest.mark.parametrize("name", ACCEPTED)
def test_a_file_that_barracuda_loads_is_written_back_the_same(name):
    content = vector(name)
    assert b"".join(write(read(memoryview(content))))[: len(content)] == content  # a trailer may be added


@pytest.mark.parametrize("name", ["größe", "图像", "a\U0001f600b", ""])
def test_names_are_counted_in_utf16_units(name):
    content = file_of(Layer(name, Type.Nop, ["x"]))
    assert struct.pack("<i", len(name.encode("utf-16-le")) // 2) + name.encode() in content
    assert read(memoryview(content)).outputs == [name]


@pytest.mark.parametrize("length", range(16))
def test_weights_are_aligned_at_any_length_of_header(length):
    content = file_of(Layer("y" * length, Type.Load, datasets=datasets([[[[1.5, 2.5]]]])), version=20)
    assert content.index(struct.pack("<2f", 1.5, 2.5)) % 16 == 0
    assert read(memoryview(content)).layers[0].datasets[0].values.ravel().tolist() == [1.5, 2.5]


def test_a_file_cut_anywhere_before_its_trailer_is_called_truncated():
    content = file_of(Layer("y", Type.Load, datasets=datasets(np.ones((1, 1, 1, 3)))), version=20)
    end = content.index(struct.pack("<3f", 1, 1, 1)) + 12
    for length in range(8, end):
        with pytest.raises(ModelError, match="truncated"):
            read(memoryview(content[:length]))
    assert read(memoryview(content[: end + 2])).outputs == ["y"]


@pytest.mark.parametrize("content", [b"", b"\x10", bytes(64), b"\x08\x07\x12\x04onnx", b"PK\x03\x04" + bytes(30)])
def test_a_foreign_file_is_not_recognised(content):
    assert not recognizes(memoryview(content))


def test_a_version_that_barracuda_dropped_is_named(tmp_path):
    (tmp_path / "old.nn").write_bytes(struct.pack("<q", 17) + bytes(16))
    with pytest.raises(ModelError, match=r"old\.nn: the file version is 17"):
        modelbuild.run(tmp_path / "old.nn", {}, raw=True)


@pytest.mark.parametrize("name", ["conv_pads_strides_v16", "file_trailer_v20"])
def test_no_huge_count_makes_the_reader_allocate(name):
    content = vector(name)
    tracemalloc.start()
    for at in range(8, min(len(content), 400) - 4):
        with contextlib.suppress(ModelError):
            read(memoryview(content[:at] + struct.pack("<i", 2**31 - 1) + content[at + 4 :]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20


def test_damaged_files_run_or_get_a_model_error():
    random, outcomes = np.random.default_rng(0), set()
    for name in ACCEPTED:
        for _ in range(12):
            content = bytearray(vector(name))
            content[random.integers(8, min(len(content), 400))] = random.choice([0, 1, 2, 5, 255])
            try:
                worker_of(bytes(content)).operations()
                outcomes.add("ran")
            except ModelError:
                outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def test_each_cut_gives_its_layer_of_the_whole_model(tmp_path):
    def body(g, x, state):
        return g.Tanh(g.Add(g.Mul(g.Gemm(x, weights(3, 4), weights(3)), weights(3)), state))

    graph = graph_of(body, x=(1, 4), state=(1, 3))
    graph.state["state"] = "y"
    feeds = feeds_for(graph)
    converted = Converted(graph)
    (tmp_path / "model.nn").write_bytes(converted.content)
    whole, pieces = converted.worker.trace(feeds), dict(cuts(tmp_path / "model.nn"))
    assert list(pieces) == [layer.name for layer in converted.model.layers if layer.type is not Type.Load]
    for name, content in pieces.items():
        np.testing.assert_equal(worker_of(content).run(feeds), {name: whole[name]})
