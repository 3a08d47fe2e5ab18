"""Reading the file itself: its encodings, its tensors, and what is wrong with it."""

import random

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.frontends.tensorflow.attributes import decode_tensor, type_code
from modelbuild.frontends.tensorflow.files import MESSAGES, read_graph
from tests.support.graphdefs import CASES, read


def tensor(dtype, dims, **elements):
    shape = {"dim": [{"size": size} for size in dims]}
    return MESSAGES["TensorProto"](dtype=type_code(dtype), tensor_shape=shape, **elements)


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        (tensor("float32", [2, 2], float_val=[1, 2]), [[1, 2], [2, 2]]),
        (tensor("float32", [3]), [0, 0, 0]),
        (tensor("int64", [], int64_val=[2**62 + 1]), 2**62 + 1),
        (tensor("int32", [0]), []),
        (tensor("bool", [2], bool_val=[True, False]), [True, False]),
        (tensor("float16", [2], half_val=[0x3C00, 0xC000]), [1, -2]),
        (tensor("bfloat16", [1], tensor_content=b"\xc0\x3f"), [1.5]),
        (tensor("quint8", [2], tensor_content=b"\x01\xff"), [1, 255]),
    ],
)
def test_every_spelling_of_a_tensor_is_decoded(stored, wanted):
    assert decode_tensor(stored).tolist() == wanted


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (tensor("float32", [3], tensor_content=bytes(8)), "holds 8 bytes"),
        (tensor("float32", [1], float_val=[1, 2]), "lists 2 values"),
        (tensor("float32", [-1]), "negative size"),
        (tensor("float32", [2**20, 2**20], float_val=[1]), "limit"),
        (tensor("string", []), "type string"),
    ],
)
def test_a_malformed_tensor_is_refused(stored, message):
    with pytest.raises(ModelError, match=message):
        decode_tensor(stored)


def test_text_with_a_bom_crlf_comments_and_unknown_fields_reads_like_clean_text(tmp_path):
    clean = CASES / "text_format/model.pbtxt"
    text = "# exported\n" + clean.read_text() + "debug_info { files: 'train.py' }\n"
    (tmp_path / "model").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert repr(read(tmp_path / "model")) == repr(read(clean))


def test_text_may_start_with_the_old_version_field(tmp_path):
    clean = CASES / "text_format/model.pbtxt"
    (tmp_path / "model").write_text("version: 5\n" + clean.read_text())
    assert repr(read(tmp_path / "model")) == repr(read(clean))


def test_broken_text_is_refused_with_its_line(tmp_path):
    (tmp_path / "model").write_text('node {\n  name: "x"\n  op: Placeholder\n}')
    with pytest.raises(ModelError, match="text format: 3:"):
        read_graph(tmp_path / "model")


def test_a_truncated_graph_is_refused(tmp_path):
    (tmp_path / "model").write_bytes((CASES / "swish/model.pb").read_bytes()[:-30])
    with pytest.raises(ModelError, match="truncated"):
        read_graph(tmp_path / "model")


def test_a_saved_model_is_not_taken_for_a_graph():
    with pytest.raises(ModelError, match="part of a SavedModel"):
        read(CASES / "saved_model/saved_model/saved_model.pb")


@pytest.mark.parametrize("name", ["lstm_v1_loop", "keras_lstm_frozen", "learning_phase_batchnorm", "nchw_network"])
def test_a_damaged_graph_is_read_or_refused_but_never_crashes(name, tmp_path):
    content, draw, refused = np.fromfile(CASES / name / "model.pb", np.uint8), random.Random(0), 0
    for trial in range(40):
        damaged = content.copy()
        damaged[draw.randrange(len(content))] ^= 1 << draw.randrange(8)
        damaged.tofile(tmp_path / str(trial))
        try:
            read(tmp_path / str(trial))
        except ModelError:
            refused += 1
    assert refused
