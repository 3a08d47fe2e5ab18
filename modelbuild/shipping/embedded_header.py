"""The C header that declares an artifact's bytes and describes its inputs and outputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from modelbuild.base.errors import ModelError
from modelbuild.runtime.manifest import Manifest, Port
from modelbuild.shipping.source_text import c_identifier, c_string, distinct, listed

_MOST_AXES = 8


def header(prefix: str, *signatures: Manifest) -> str:
    """It holds no size of a file, so that new weights recompile nothing that includes it."""
    tables = [line for index, manifest in enumerate(signatures) for line in _interface(prefix, manifest, index)]
    template = Template(Path(__file__).with_name("embed.h.in").read_text(encoding="ascii"))
    return template.substitute(prefix=prefix, guard=f"MODELBUILD_{prefix}_H", tables="\n".join(tables))


def _interface(prefix: str, manifest: Manifest, index: int) -> Iterator[str]:
    if manifest.signature:
        prefix = f"{prefix}_{manifest.signature}"
        yield f"static const char {prefix}_signature[] = {c_string(manifest.signature)};"
        yield f"enum {{ {prefix}_signature_index = {index} }};"
    names = {port.name: port.artifact_name for port in (*manifest.inputs, *manifest.outputs)}
    state = [f"{{{c_string(names[read])}, {c_string(names[written])}}}" for read, written in manifest.state.items()]
    padded = [
        f"{{{c_string(port.artifact_name)}, {port.valid.axis}, {c_string(port.valid.artifact_name)}}}"
        for port in manifest.outputs
        if port.valid
    ]
    yield from _tensors(prefix, "input", manifest.inputs)
    yield from _tensors(prefix, "output", manifest.outputs)
    yield from _table(prefix, "modelbuild_state", "state", state)
    yield from _table(prefix, "modelbuild_padding", "padded_output", padded)
    yield from _preprocessing(prefix, manifest.preprocess or {})


def _tensors(prefix: str, noun: str, ports: Sequence[Port]) -> Iterator[str]:
    """Yields a table of tensors after each one's index in it, so that a renamed tensor is a compile error."""
    names = distinct((c_identifier(f"{noun}_{port.name}") for port in ports), [f"{noun}_count"])
    yield from (f"enum {{ {prefix}_{name} = {index} }};" for index, name in enumerate(names))
    yield from _table(prefix, "modelbuild_tensor", noun, [_tensor(port) for port in ports])


def _tensor(port: Port) -> str:
    shape = port.artifact_shape
    if len(shape) > _MOST_AXES:
        raise ModelError(f"{port.name!r} has {len(shape)} axes, and the header describes up to {_MOST_AXES}")
    names = ", ".join(map(c_string, (port.artifact_name, port.name, port.artifact_dtype)))
    return f"{{{names}, {len(shape)}, {_braced(shape)}, {_braced(port.perm)}, {abs(math.prod(shape))}}}"


def _braced(numbers: Sequence[int]) -> str:
    return f"{{{listed(numbers) or 0}}}"


def _table(prefix: str, struct: str, noun: str, rows: Sequence[str]) -> Iterator[str]:
    yield f"enum {{ {prefix}_{noun}_count = {len(rows)} }};"
    if rows:  # C has no empty array
        yield f"static const {struct} {prefix}_{noun}s[] = {{"
        yield from (f"    {row}," for row in rows)
        yield "};"
    yield ""


def _preprocessing(prefix: str, preprocess: Mapping[str, Any]) -> Iterator[str]:
    for key, setting in preprocess.items():
        if isinstance(setting, str):
            yield f"static const char {prefix}_preprocess_{key}[] = {c_string(setting)};"
        else:
            yield f"static const float {prefix}_preprocess_{key}[] = {{{listed(map(float, setting))}}};"
