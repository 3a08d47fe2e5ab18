"""The .tflite container: its description against LiteRT's own schema, and the reader and writer against LiteRT."""

import inspect
import re
import struct

import flatbuffers
import numpy as np
import pytest

from modelbuild.base import limits
from modelbuild.base.errors import ModelError
from modelbuild.formats.tflite.model import Model, Operator, Quantization, Signature, Subgraph, Tensor
from modelbuild.formats.tflite.reading import read
from modelbuild.formats.tflite.schema import OPERATORS, SCHEMA
from modelbuild.formats.tflite.writing import write

official = pytest.importorskip("ai_edge_litert.schema_py_generated")
Interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter

WEIGHTS = np.arange(9, dtype=np.float32).reshape(3, 3) - 4
ENUM_NAMES = {"Activation": "ActivationFunctionType", "WeightsFormat": "FullyConnectedOptionsWeightsFormat"}
STORED_AS = {
    "bool": "Bool",
    "i8": "Int8",
    "i32": "Int32",
    "i64": "Int64",
    "u32": "Uint32",
    "u64": "Uint64",
    "f32": "Float32",
}


def two_layers():
    tensors = [
        Tensor("x", (1, 3), shape_signature=(-1, 3)),
        Tensor("first", (3, 3), data=WEIGHTS),
        Tensor("second", (3, 3), data=WEIGHTS.copy()),
        Tensor("odd", (3,), "INT8", np.int8([1, 2, 3]), Quantization(np.float32([0.5]), np.int64([1]))),
        *(Tensor(name, (1, 3)) for name in ("a", "b", "y")),
    ]
    operators = [
        Operator("FULLY_CONNECTED", [0, 1, -1], [4], {"fused_activation_function": "RELU"}),
        Operator("FULLY_CONNECTED", [4, 2, -1], [5]),
        Operator("RELU_0_TO_1", [5], [6]),
    ]
    signature = Signature("main", 0, {"x": 0}, {"y": 6})
    return Model([Subgraph(tensors, [0], [6], operators)], [signature], {"note": b"hello"})


def members(name):
    return {number: key for key, number in vars(getattr(official, name)).items() if not key.startswith("_")}


def test_every_field_has_the_slot_type_and_default_of_the_official_schema():
    pattern = r"def (\w+?)Add(\w+)\(builder, \w+\):\s+builder.Prepend(\w+)Slot\((\d+), .*, (.+)\)"
    slots = {
        (table, name.lower()): (kind, int(slot), float(default))
        for table, name, kind, slot, default in re.findall(pattern, inspect.getsource(official))
    }
    for table, fields in SCHEMA.fields.items():
        for field in fields:
            expected = ("UOffsetTRelative", field.slot + (field.form == "union"), 0)
            if field.form == "scalar":
                expected = (STORED_AS[field.type], field.slot, field.default)
            elif field.form == "enum":
                expected = ("Int8", field.slot, SCHEMA.enums[field.type].index(field.default))
            assert slots[table, field.name.replace("_", "")] == expected, (table, field.name)


def test_enums_and_unions_are_numbered_as_in_the_official_schema():
    for name, names in {**SCHEMA.enums, "BuiltinOperator": OPERATORS}.items():
        assert dict(enumerate(names)).items() <= members(ENUM_NAMES.get(name, name)).items()
    for name, tables in SCHEMA.unions.items():
        assert tables.items() <= members(name).items()


@pytest.mark.parametrize("by_offset", [False, True])
def test_litert_runs_what_is_written_and_it_reads_back(by_offset, monkeypatch):
    if by_offset:
        monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    content = b"".join(write(two_layers()))
    x = np.float32([[0.1, 0.02, -0.05]])
    y = Interpreter(model_content=content).get_signature_runner("main")(x=x)["y"]
    np.testing.assert_allclose(y, np.clip(np.maximum(x @ WEIGHTS.T, 0) @ WEIGHTS.T, 0, 1), atol=1e-6)

    stored = official.Model.GetRootAs(content)
    assert stored.BuffersLength() == 4  # the empty one, both layers' weights, "odd" and the note
    assert bool(stored.Buffers(1).Offset()) == by_offset
    assert (stored.OperatorCodes(1).BuiltinCode(), stored.OperatorCodes(1).DeprecatedBuiltinCode()) == (152, 127)

    model = read(content)
    start = np.frombuffer(content, np.uint8).ctypes.data
    places = [tensor.data.ctypes.data - start for tensor in model.subgraphs[0].tensors if tensor.data is not None]
    assert all(0 < place < len(content) and place % 16 == 0 for place in places)
    assert model.subgraphs[0].operators[1].options["fused_activation_function"] == "NONE"
    assert b"".join(write(model)) == content


def test_weights_are_not_copied_to_be_written():
    assert any(np.shares_memory(np.frombuffer(chunk, np.uint8), WEIGHTS) for chunk in write(two_layers()))


def test_a_misspelt_option_is_not_dropped():
    model = two_layers()
    model.subgraphs[0].operators[0].options = {"activation": "RELU"}
    with pytest.raises(KeyError, match="activation"):
        write(model)


def test_every_truncation_is_refused():
    content = b"".join(write(two_layers()))
    for length in range(0, len(content), 7):
        with pytest.raises(ModelError, match=r"truncated|not a \.tflite"):
            read(content[:length])


def test_offsets_that_all_point_at_one_table_cannot_multiply_the_work():
    builder = flatbuffers.Builder()

    def table_of(slot, child):
        builder.StartVector(4, 2000, 4)
        for _ in range(2000):
            builder.PrependUOffsetTRelative(child)
        vector = builder.EndVector()
        builder.StartObject(slot + 1)
        builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
        return builder.EndObject()

    builder.StartObject(0)
    builder.Finish(table_of(2, table_of(0, builder.EndObject())), b"TFL3")
    with pytest.raises(ModelError, match="far more than a model of its size"):
        read(builder.Output())


def test_an_index_out_of_range_is_refused():
    model = two_layers()
    model.subgraphs[0].operators[0].inputs = [0, 70, -1]
    with pytest.raises(ModelError, match="refers to tensor 70, but has 7"):
        read(b"".join(write(model)))


def test_a_vtable_before_the_start_is_refused():
    with pytest.raises(ModelError, match="points outside"):
        read(struct.pack("<I4si", 8, b"TFL3", 12))
