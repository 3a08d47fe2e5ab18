"""The dialect of ONNX that kaldi2onnx writes."""

from modelbuild.formats.protobuf import wire
from modelbuild.frontends.onnx.spec import SPEC as ONNX
from modelbuild.spec.source import SourceSpec

_OPSET_IMPORT = 8  # of ModelProto


def _recognizes(content: memoryview) -> bool:
    imports = (field.payload for field in wire.leading_messages(content) if field.number == _OPSET_IMPORT)
    return any(b"kaldi" in bytes(payload[:256]) for payload in imports) and ONNX.recognizes(content)


SPEC = SourceSpec(
    "kaldi",
    "Kaldi",
    _recognizes,
    narrows="onnx",
    written_by=ONNX.written_by,
    companions=ONNX.companions,
    why_no_reference="No framework runs what kaldi2onnx writes.",
)
