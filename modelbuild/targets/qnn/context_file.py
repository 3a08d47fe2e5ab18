"""The compiled file: an ONNX model whose one EPContext node holds the context binary."""

import json
import re
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from modelbuild.base.errors import ModelError
from modelbuild.runtime.onnx_contents import tensor_info
from modelbuild.runtime.program import Operation, TensorInfo
from modelbuild.targets.qnn.spec import COMPATIBILITY_KEY

_OPERATIONS_KEY = "modelbuild.operations"
# It ends with QNN's version, that of its interface, the HTP's, the chip's number, and two settings.
_COMPATIBILITY = re.compile(r"v\d+:\d+:(?P<qnn>[\d.]+):[\d.]+:(?P<htp>\d+):(?P<soc_model>\d+)(:.*)?")


def finished(compiled: bytes, operations: Sequence[Operation]) -> bytes:
    """Returns the compiler's file with a list of the operators that went into it, since the binary is opaque."""
    model = onnx.ModelProto.FromString(compiled)
    if (found := [node.op_type for node in model.graph.node]) != ["EPContext"]:
        raise ModelError(f"QNN compiled the model to the operators {found}, expected one EPContext")
    # The compiler declares all that its own onnxruntime knows, which an older one in the app would refuse.
    imports = [entry for entry in model.opset_import if entry.domain in ("", "com.microsoft")]
    model.ClearField("opset_import")
    model.opset_import.extend(sorted(imports, key=lambda entry: entry.domain))
    model.ir_version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model.producer_name = "modelbuild"
    model.metadata_props.add(
        key=_OPERATIONS_KEY, value=json.dumps(list(map(astuple, operations)), separators=(",", ":"))
    )
    model.metadata_props.sort(key=lambda entry: entry.key)
    return model.SerializeToString(deterministic=True)


class ContextFile:
    """What a compiled file says of itself."""

    def __init__(self, path: Path) -> None:
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError:
            raise ModelError("the file is damaged") from None
        self._metadata = {entry.key: entry.value for entry in model.metadata_props}
        stated = self._metadata.get(COMPATIBILITY_KEY, "")
        if not (facts := _COMPATIBILITY.fullmatch(stated)):
            raise ModelError(f"{COMPATIBILITY_KEY} is {stated!r}, expected the versions and the chip of a compilation")
        self.qnn_version, self.htp, self.soc_model = facts["qnn"], int(facts["htp"]), int(facts["soc_model"])
        self.inputs = list(map(tensor_info, model.graph.input))
        self.outputs = list(map(tensor_info, model.graph.output))

    def operations(self) -> list[Operation]:
        """Returns the operators that were compiled. A file from another tool shows only as a whole."""
        if _OPERATIONS_KEY not in self._metadata:
            return [Operation("EPContext", "EPContext", tuple(port.name for port in self.inputs), tuple(self.outputs))]
        try:
            return [
                Operation(name, op, tuple(inputs), tuple(TensorInfo(n, tuple(s), t) for n, s, t in outputs), *costs)
                for name, op, inputs, outputs, *costs in json.loads(self._metadata[_OPERATIONS_KEY])
            ]
        except (ValueError, TypeError):
            raise ModelError(f"the file's {_OPERATIONS_KEY} is damaged") from None
