"""Writing small GraphDefs without TensorFlow, and reading any into the core graph."""

from pathlib import Path

import numpy as np

from modelbuild.frontends.opening import open_model
from modelbuild.frontends.request import Request
from modelbuild.frontends.table import Readers
from modelbuild.frontends.tensorflow.attributes import encode_tensor, type_code
from modelbuild.frontends.tensorflow.files import MESSAGES
from modelbuild.frontends.translation import translate

CASES = Path(__file__).parents[1] / "data/tensorflow"


def read(path, **request):
    return translate(open_model("tensorflow", [path], Readers()), Request(**request))


def case_arrays(folder):
    """A case's inputs, and the outputs that TensorFlow computed for them."""
    return dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "outputs.npz"))


def node(name, op, *inputs, **attributes):
    """An attribute is a bool, int, float, str or list of ints, or else the fields of an AttrValue."""
    kinds = {bool: "b", int: "i", float: "f"}

    def fields(value):
        if isinstance(value, str):
            return {"s": value.encode()}
        if isinstance(value, list):
            return {"list": {"i": value}}
        return value if isinstance(value, dict) else {kinds[type(value)]: value}

    entries = [{"key": key, "value": fields(value)} for key, value in attributes.items()]
    return MESSAGES["NodeDef"](name=name, op=op, input=inputs, attr=entries)


def placeholder(name, dims, dtype="float32"):
    shape = {"dim": [{"size": -1 if size is None else size} for size in dims]}
    return node(name, "Placeholder", dtype={"type": type_code(dtype)}, shape={"shape": shape})


def const(name, value, dtype="float32", after=()):
    tensor = MESSAGES["TensorProto"]()
    encode_tensor(np.asarray(value, dtype), tensor)
    controls = [f"^{control}" for control in after]
    return node(name, "Const", *controls, dtype={"type": tensor.dtype}, value={"tensor": tensor})


def function(name, parameters, nodes, results, effects=()):
    """Within `nodes` and `results`, tensors are spelt as in a function: `node:output:0`."""
    outputs = {f"result_{index}": tensor for index, tensor in enumerate(results)}
    return MESSAGES["FunctionDef"](
        signature={
            "name": name,
            "input_arg": [{"name": parameter} for parameter in parameters],
            "output_arg": [{"name": output} for output in outputs],
        },
        node_def=nodes,
        ret=[{"key": key, "value": value} for key, value in outputs.items()],
        control_ret=[{"key": effect, "value": effect} for effect in effects],
    )


def callee(name):
    return {"func": {"name": name}}


def written(folder, *nodes, functions=()):
    """The path of a binary GraphDef of these nodes."""
    graph = MESSAGES["GraphDef"](node=nodes, library={"function": functions}, versions={"producer": 1000})
    path = folder / "model.pb"
    path.write_bytes(graph.SerializeToString())
    return path
