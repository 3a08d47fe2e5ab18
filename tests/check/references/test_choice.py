"""The user's own file must be what runs, however it was cut and bound, and a fallback must be announced."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.frontends.onnx.reference import Reference as OnnxReference
from modelbuild.frontends.source import Subgraph
from modelbuild.runtime.session import Session
from tests.support.checking import check_file, cnn, command, convert, source
from tests.support.graphs import weights

TENSORFLOW_MODEL = Path(__file__).parents[2] / "data/tensorflow/swish/model.pb"


def assert_checked_against_the_source(model, *flags):
    report = check_file(convert(model, *flags))
    assert (report["passed"], report["reference"]["kind"]) == (True, "source"), report["reference"]


@pytest.mark.parametrize(
    "flags",
    [
        ("--inputs", "image=2,4,12,10"),
        ("--inputs", "image=None,4,8,8"),
        ("--inputs", "first=1,4,5,5", "--outputs", "third,second"),
    ],
)
def test_bound_sizes_and_cuts(tmp_path, flags):
    assert_checked_against_the_source(cnn(tmp_path / "m.onnx"), *flags)


def test_a_cut_at_one_result_of_several(tmp_path):
    text = "(float[1,8] x) => (float[1,4] y) { a, b = Split<axis=1>(x) y = Sub(a, b) }"
    assert_checked_against_the_source(source(tmp_path / "m.onnx", text), "--inputs", "x=1,8", "--inputs", "b=1,4")


def test_what_is_cut_away_need_not_run(tmp_path):
    text = "(float[1,8] x) => (float[1,8] y) { a = Mystery(x) b = Relu(a) y = Mystery(b) }"
    assert_checked_against_the_source(source(tmp_path / "m.onnx", text), "--inputs", "a=1,8", "--outputs", "b")


def test_bound_constants_and_branches_that_read_outer_tensors(tmp_path):
    text = """(float[1,8] x, bool training, float gain) => (float[1,8] y) {
        r = Relu(x)
        y = If<then_branch = a() => (float[1,8] p) { p = Mul(r, gain) },
               else_branch = b() => (float[1,8] q) { q = Add(r, w) }>(training)
    }"""
    model = source(tmp_path / "m.onnx", text, w=weights(8))
    assert_checked_against_the_source(model, "--constants", "training=1", "--constants", "gain=2.5")


def test_an_input_that_only_an_untaken_branch_reads(tmp_path):
    text = """(float[1,8] x, bool training, float[N,8] noise) => (float[1,8] y) {
        y = If<then_branch = a() => (float[1,8] p) { p = Add(x, noise) },
               else_branch = b() => (float[1,8] q) { q = Relu(x) }>(training)
    }"""
    assert_checked_against_the_source(source(tmp_path / "m.onnx", text), "--constants", "training=0")


def test_large_weights_of_any_type_and_external_data(tmp_path):
    text = "(float[1,64] x) => (float[1,1024] y) { p = MatMul(x, w) y = Gather<axis=1>(p, order) }"
    model = source(tmp_path / "m.onnx", text, w=weights(64, 64), order=np.arange(1024) % 64)
    assert_checked_against_the_source(model)
    onnx.save(onnx.load(model), tmp_path / "external.onnx", save_as_external_data=True, location="external.data")
    assert_checked_against_the_source(tmp_path / "external.onnx")


@pytest.mark.parametrize("shift", range(4))
def test_weights_at_any_address_give_the_same_numbers(tmp_path, shift):
    text = """(float[1,16,4,4] x) => (float[1,64] y) {
        c = Conv<pads=[1,1,1,1]>(x, filters) f = Flatten(c) g = Gemm<transB=1>(f, dense) m = MatMul(g, square)
        y = Add(m, table) }"""
    constants = {"filters": weights(16, 16, 3, 3), "dense": weights(64, 256), "square": weights(64, 64)}
    path = source(tmp_path / "m.onnx", text, table=weights(16, 64), **constants)
    model, feeds = onnx.load(path), {"x": weights(1, 16, 4, 4)}
    model.doc_string = "." * shift  # which comes before the weights in the file
    onnx.save(model, path)
    got = OnnxReference(Subgraph([path], ["x"], ["y"], {})).run(feeds)["y"]
    np.testing.assert_allclose(got, Session(path).run(feeds)["y"], rtol=1e-5, atol=1e-3)


def test_an_old_opset(tmp_path):
    text = '(float[1,2,3,3] x) => (float[1,2,6,6] y) { y = Upsample<scales=[1.0,1.0,2.0,2.0], mode="nearest">(x) }'
    assert_checked_against_the_source(source(tmp_path / "m.onnx", text, opset=7))


def test_the_numbers_are_the_files_own(tmp_path):
    model = source(tmp_path / "m.onnx", "(double[2] x) => (double[2] y) { a = Neg(x) y = Abs(a) }")
    results = OnnxReference(Subgraph([model], ["x"], ["a", "y"], {})).run({"x": np.float32([1, -2, 3])})
    assert {name: result.tolist() for name, result in results.items()} == {"a": [-1, 2, -3], "y": [1, 2, 3]}


def fallback_of(model, folder):
    done = command("convert", model, "--to", "onnx", "-o", folder / "out")
    reference = check_file(folder / "out.onnx")["reference"]
    assert (done.status, reference["kind"]) == (0, "frontend")
    assert "compares with modelbuild's own frontend graph" in done.err
    assert reference["fallback"] in done.err
    return reference["fallback"]


def test_a_form_that_onnxruntime_lacks_falls_back_and_says_so(tmp_path):
    model = source(tmp_path / "m.onnx", "(float[1,6,2,2] x) => (float[1,6,2,2] y) { y = LRN<size=4>(x) }")
    assert fallback_of(model, tmp_path).startswith("onnxruntime cannot load it")


def test_a_missing_extra_falls_back_and_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert "[tensorflow]" in fallback_of(shutil.copy(TENSORFLOW_MODEL, tmp_path), tmp_path)


def test_tensorflow_runs_its_own_graphs(tmp_path):
    pytest.importorskip("tensorflow")
    report = check_file(convert(Path(shutil.copy(TENSORFLOW_MODEL, tmp_path))))
    assert "in TensorFlow" in report["reference"]["description"]


def test_weights_that_are_links_into_a_store(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    model = onnx.load(cnn(tmp_path / "plain.onnx"))
    onnx.save(model, tmp_path / "blobs/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name, blob in (("m.onnx", "1a"), ("m.data", "2b")):
        (tmp_path / "snapshot" / name).symlink_to((tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob))
    assert_checked_against_the_source(tmp_path / "snapshot/m.onnx")


@pytest.mark.parametrize("failure", ["raise ImportError('no libGL')", "import absent_dependency"])
def test_a_framework_that_is_installed_but_broken_fails_the_build(tmp_path, monkeypatch, failure):
    (tmp_path / "tensorflow.py").write_text(failure)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorflow", raising=False)
    done = command("convert", shutil.copy(TENSORFLOW_MODEL, tmp_path), "--to", "onnx", "-o", tmp_path / "out")
    assert (done.status, "installed but fails to import" in done.err) == (1, True)


def test_a_framework_that_runs_out_of_memory_is_not_replaced(tmp_path, monkeypatch):
    def run(*_):
        raise ModelError("onnxruntime cannot run it: Failed to allocate memory for requested buffer")

    monkeypatch.setattr(OnnxReference, "run", run)
    done = command("convert", cnn(tmp_path / "m.onnx"), "--to", "onnx", "-o", tmp_path / "out")
    assert (done.status, "out of memory" in done.err) == (1, True)
