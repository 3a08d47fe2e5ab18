"""A .tflite file."""

from modelbuild.spec.source import SourceSpec

SPEC = SourceSpec(
    "tflite",
    "LiteRT",
    lambda content: bytes(content[4:8]) == b"TFL3",
    suffixes=(".tflite",),
    written_by="litert",
    channels_last=True,
    has_signatures=True,
    may_pass_2_gib=True,
    dequantizes_weights=True,
)
