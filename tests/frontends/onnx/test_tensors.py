import mmap
import os

import numpy as np
import onnx
import pytest

from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.inputs import files_of_model
from modelbuild.frontends.opening import open_model
from modelbuild.frontends.request import Request
from modelbuild.frontends.table import Readers
from modelbuild.frontends.translation import translate
from tests.support.graphs import weights
from tests.support.sources import onnx_file, read, refusal

ADD = "(float[1] x) => (y) { y = Add(x, w) }"
DATA = np.float32([9, 1, 2]).tobytes()


def external(folder, location, **entries):
    path = onnx_file(folder, ADD)
    model = onnx.load(path)
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[2], data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def weight_of(graph):
    return next(iter(graph)).operands[1].array


def is_mapped(path):
    array = weight_of(translate(open_model("onnx", [path], Readers()), Request()))
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", None), mmap.mmap)


def test_large_and_external_weights_stay_mapped(tmp_path):
    (tmp_path / "w.bin").write_bytes(DATA)
    assert is_mapped(external(tmp_path, "w.bin"))
    assert is_mapped(onnx_file(tmp_path, ADD, w=weights(5000)))


def test_a_link_may_lead_out_of_the_folder_only_to_where_the_model_really_is(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    (tmp_path / "blobs/weights").write_bytes(DATA)
    (tmp_path / "snapshot/w.bin").symlink_to("../blobs/weights")
    source = external(tmp_path / "snapshot", "w.bin")
    assert "outside the model's folder" in refusal(source)
    assert files_of_model(source, DigestCache()) == [source]

    source.rename(tmp_path / "blobs/model")
    source.symlink_to("../blobs/model")
    assert files_of_model(source, DigestCache()) == [source, tmp_path / "snapshot/w.bin"]


def linked(link, target):
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))
    return link


@pytest.mark.parametrize("model_blob", ["hub/models--a--b/blobs/1", f"hub/blobs/cd/{'cd' * 32}"], ids=["own", "shared"])
@pytest.mark.parametrize(
    ("weights_blob", "is_read"),
    [(f"hub/blobs/ab/{'ab' * 32}", True), ("hub/blobs/ab/notes", False), (f"other/blobs/ab/{'ab' * 32}", False)],
    ids=["shared", "no-blob", "another-cache"],
)
def test_the_hugging_face_caches_shared_store(tmp_path, model_blob, weights_blob, is_read):
    repository = tmp_path / "hub/models--a--b"
    for blob in (model_blob, weights_blob):
        (tmp_path / blob).parent.mkdir(parents=True)
    (tmp_path / weights_blob).write_bytes(DATA)
    stored = external(tmp_path, "w.bin").rename(tmp_path / model_blob)
    source = linked(repository / "snapshots/0/onnx/m.onnx", stored)
    data = linked(source.with_name("w.bin"), linked(repository / "blobs/2", tmp_path / weights_blob))
    assert files_of_model(source, DigestCache()) == [source, data][: 1 + is_read]
    if is_read:
        assert weight_of(read(source)).tolist() == [9, 1]
    else:
        assert "outside the model's folder" in refusal(source)


def test_external_data_may_be_a_hard_link_in_a_subfolder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "original").write_bytes(DATA)
    os.link(tmp_path / "original", tmp_path / "data/w.bin")
    assert weight_of(read(external(tmp_path, "./data/w.bin", offset=4, length=8))).tolist() == [1, 2]


@pytest.mark.parametrize("location", ["../w.bin", "sub/../../w.bin", "..\\w.bin", "C:w.bin", "{absolute}"])
def test_external_data_may_not_leave_the_folder(tmp_path, location):
    (tmp_path / "model/sub").mkdir(parents=True)
    (tmp_path / "w.bin").write_bytes(DATA)
    source = external(tmp_path / "model", location.format(absolute=tmp_path / "w.bin"))
    assert "outside the model's folder" in refusal(source)


@pytest.mark.parametrize(
    ("content", "entries", "reason"),
    [
        (None, {}, "'w.bin', which is missing"),
        (DATA, {"offset": 8}, "truncated"),
        (DATA, {"offset": -4}, "not a number"),
        (DATA, {"length": 4}, "not float32 of shape [2]"),
        (b"version https://git-lfs.github.com/spec/v1", {}, "Git LFS pointer"),
    ],
)
def test_faulty_external_data(tmp_path, content, entries, reason):
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    assert reason in refusal(external(tmp_path, "w.bin", **entries))


@pytest.mark.parametrize("kind", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE])
def test_reals_of_other_widths_become_float32(tmp_path, kind):
    stored = np.array([1.5, -2], onnx.helper.tensor_dtype_to_np_dtype(kind))
    weight = weight_of(read(onnx_file(tmp_path, ADD, w=stored)))
    assert (weight.dtype, weight.tolist()) == (np.float32, [1.5, -2])


def test_sparse_initializer_becomes_dense(tmp_path):
    path = onnx_file(tmp_path, ADD)
    model, tensor = onnx.load(path), onnx.numpy_helper.from_array
    model.graph.sparse_initializer.add(values=tensor(np.float32([7]), "w"), indices=tensor(np.int64([2])), dims=[2, 2])
    onnx.save(model, path)
    assert weight_of(read(path)).tolist() == [[0, 0], [7, 0]]
