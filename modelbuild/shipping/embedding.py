"""An artifact as a C header and a C file."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from modelbuild import wire
from modelbuild.errors import ModelError
from modelbuild.shipping.c_text import c_string
from modelbuild.targets.manifest import Manifest, Port

PARTS = ("graph", "weights")
ALIGNMENT = 64  # a cache line, and more than any runtime asks of weights that it uses in place

_MOST_AXES = 8
_BYTES_TO_A_LINE = 32
_DECIMALS = [f"{byte}," for byte in range(256)]


def header(prefix: str, manifest: Manifest) -> str:
    """It holds no size of a file, so that new weights recompile nothing that includes it."""
    names = {port.name: port.artifact_name for port in (*manifest.inputs, *manifest.outputs)}
    state = [f"{{{c_string(names[read])}, {c_string(names[written])}}}" for read, written in manifest.state.items()]
    tables = [
        *_table(prefix, "modelbuild_tensor", "input", [_tensor(port) for port in manifest.inputs]),
        *_table(prefix, "modelbuild_tensor", "output", [_tensor(port) for port in manifest.outputs]),
        *_table(prefix, "modelbuild_state", "state", state),
        *_preprocessing(prefix, manifest.preprocess or {}),
    ]
    return _template("embed.h").substitute(prefix=prefix, guard=f"MODELBUILD_{prefix}_H", tables="\n".join(tables))


def source_with_incbin(prefix: str, files: Sequence[Path], paths: Sequence[str]) -> Iterator[str]:
    """The assembler reads each file, at `paths` from the compiler's folder. A digest makes the text follow the file."""
    yield _template("embed_incbin.c").substitute(alignment=ALIGNMENT)
    for index, part in enumerate(PARTS):
        content = wire.mapped(files[index]) if index < len(files) else memoryview(b"")
        directive = f".incbin {c_string(paths[index])}" if content else ""
        yield f"\n/* SHA-256 {hashlib.sha256(content).hexdigest()} */\n"
        yield f"MODELBUILD_EMBED({prefix}_{part}, {c_string(directive)});\n{_size(prefix, part, content)}"


def source_with_arrays(prefix: str, files: Sequence[Path]) -> Iterator[str]:
    """Plain C, which any compiler takes, though slowly."""
    yield _template("embed_arrays.c").substitute(alignment=ALIGNMENT)
    for index, part in enumerate(PARTS):
        content = wire.mapped(files[index]) if index < len(files) else memoryview(b"")
        yield f"\nMODELBUILD_ALIGNED const unsigned char {prefix}_{part}[] = {{\n"
        for start in range(0, len(content), _BYTES_TO_A_LINE):
            yield "".join(map(_DECIMALS.__getitem__, content[start : start + _BYTES_TO_A_LINE])) + "\n"
        yield f"0}};\n{_size(prefix, part, content)}"


def _template(name: str) -> Template:
    return Template(Path(__file__).with_name(f"{name}.in").read_text(encoding="ascii"))


def _size(prefix: str, part: str, content: memoryview) -> str:
    return f"const size_t {prefix}_{part}_size = {len(content)};\n"


def _tensor(port: Port) -> str:
    shape = port.artifact_shape
    if len(shape) > _MOST_AXES:
        raise ModelError(f"{port.name!r} has {len(shape)} axes, and the header describes up to {_MOST_AXES}")
    names = ", ".join(map(c_string, (port.artifact_name, port.name, port.artifact_dtype)))
    return f"{{{names}, {len(shape)}, {_braced(shape)}, {_braced(port.perm)}, {abs(math.prod(shape))}}}"


def _braced(numbers: Sequence[int]) -> str:
    return f"{{{', '.join(map(str, numbers)) or 0}}}"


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
            numbers = ", ".join(f"{float(number)!r}f" for number in setting)
            yield f"static const float {prefix}_preprocess_{key}[] = {{{numbers}}};"
