import io
import random
import shutil
import zipfile

import pytest

from modelbuild.base import limits
from modelbuild.base.errors import ModelError
from tests.support.checking import command
from tests.support.sources import case, format_name, read, refusal


@pytest.mark.parametrize(
    ("name", "formats"),
    [
        ("onnx_lstm", ["onnx"]),
        ("kaldi_gemm", ["kaldi"]),
        ("caffe_add", ["caffe", "caffe"]),
        ("caffe_v1_layers", ["caffe", "caffe"]),
    ],
)
def test_content_decides_the_format(tmp_path, name, formats):
    copies = [shutil.copy(path, tmp_path / f"{index}.pb") for index, path in enumerate(case(name)[0])]
    assert [format_name([copy]) for copy in copies] == formats


@pytest.mark.parametrize("content", [b'\xef\xbb\xbf# a graph\nnode { name: "x" }', b"\x0a\x06\x0a\x01x\x12\x01C"])
def test_graphdef_is_told_from_caffe(tmp_path, content):
    (tmp_path / "model").write_bytes(content)
    assert format_name([tmp_path / "model"]) == "tensorflow"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"\x1c\0\0\0TFL3", "truncated"),
        (b"PK\x03\x04", "zip archive"),
        (b"<Nnet3> input-node", "kaldi2onnx"),
        (b'net: "train.prototxt"\nbase_lr: 0.01', "Caffe solver"),
        (b"hello, world", "not a model in a format that modelbuild reads"),
        (b"\x08\x08\x3a\x7f\x0a", "truncated"),
    ],
)
def test_other_files_are_told_for_what_they_are(tmp_path, content, words):
    (tmp_path / "model.onnx").write_bytes(content)
    assert words in refusal(tmp_path / "model.onnx")


def test_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    assert "past the limit" in refusal(case("onnx_lstm")[0], folder=tmp_path)


def test_caffe_files_come_in_either_order_and_as_a_pair(tmp_path):
    prototxt, caffemodel = case("caffe_add")[0]
    assert repr(read([caffemodel, prototxt], tmp_path)) == repr(read([prototxt, caffemodel], tmp_path))
    assert "a prototxt and its caffemodel" in refusal(caffemodel, folder=tmp_path)
    assert "no weights" in refusal(prototxt, folder=tmp_path)
    assert "two prototxt files" in refusal([prototxt, prototxt], folder=tmp_path)


@pytest.mark.parametrize("name", ["onnx_local_function", "onnx_qdq_conv", "kaldi_dynamic_lstm", "caffe_v1_layers"])
def test_damage_is_never_a_traceback(tmp_path, name):
    sources, rng, refused = case(name)[0], random.Random(name), 0
    for attempt in range(120):
        victim = attempt % len(sources)
        content = bytearray(sources[victim].read_bytes())
        at = rng.randrange(len(content))
        content[at : None if attempt % 5 == 0 else at + 1] = rng.randbytes(1)
        damaged = tmp_path / f"damaged{attempt}"
        damaged.write_bytes(content)
        try:
            read([damaged, *sources[:victim], *sources[victim + 1 :]])
        except ModelError:
            refused += 1
    assert refused > 20


def archive(*members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        for member in members:
            file.writestr(member, b"cos\nabort\n(tR.")  # a pickle that ends the process that loads it
    return content.getvalue()


@pytest.mark.parametrize("name", ["net.pt", "net.bin", "net.onnx", "net.keras", "net"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (archive("net/data.pkl", "net/data/0"), "checkpoint"),
        (archive("net/data.pkl", "net/constants.pkl"), "TorchScript"),
        (archive("net/archive_format", "net/data.pkl", "net/extra/config.json"), "torch.export.load"),
        (archive("serialized_exported_program.json"), "torch.export.load"),
        (b"\x80\x02cos\nabort\n(tR.", "pickle"),
        (b'\x08\0\0\0\0\0\0\0{"a":{}}', "safetensors"),
        (b"\x1c\0\0\0ET12", "ExecuTorch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pytorch_file_is_told_how_to_export_whatever_its_name(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    said = command("convert", tmp_path / name, "--to", "onnx", "-o", tmp_path / "out").err
    assert (words in said, "torch.onnx.export" in said, "Keras" in said) == (True, True, False)


@pytest.mark.parametrize("given", ["net/net.ckpt", "net"])
def test_a_name_suggests_pytorch_where_the_content_tells_nothing(tmp_path, given):
    (tmp_path / "net").mkdir()
    (tmp_path / "net/net.ckpt").write_bytes(archive("net/data.pkl")[:40])
    said = command("convert", tmp_path / given, "--to", "onnx", "-o", tmp_path / "out").err
    assert ("If the model is PyTorch's" in said, "Keras" in said) == (True, False)
