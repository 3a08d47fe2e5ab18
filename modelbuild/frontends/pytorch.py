"""Telling PyTorch's files for what they are. None is ever unpickled, since that would run code that it holds."""

import re
from pathlib import Path

from modelbuild.formats.protobuf import wire

SUFFIXES = (".bin", ".ckpt", ".pt", ".pt2", ".pte", ".pth", ".ptl", ".safetensors")

_CALL = 'torch.onnx.export({}, example_inputs, "model.onnx"), and give that file.'
EXPORT = f"Load the model in PyTorch, export it with {_CALL.format('model.eval()')}"

_CHECKPOINT = f"a PyTorch checkpoint, which needs the model's own code to run. {EXPORT}"
# The first that fits a member's name decides, since each of these archives may hold a pickle.
_BY_MEMBER = {
    r"(.*/)?(archive_format|serialized_exported_program\.json)": "a program that PyTorch's torch.export saved. "
    f"Export it with {_CALL.format('torch.export.load(path)')}",
    r"[^/]*/constants\.pkl": f"a TorchScript archive from PyTorch. {EXPORT}",
    r"[^/]*/data\.pkl": _CHECKPOINT,
}
_BY_START = {
    rb"\x80[\x02-\x05]": f"a Python pickle, such as a PyTorch checkpoint. {EXPORT}",
    rb'(?s)....\0\0\0\0\{\s*"': f"a safetensors file, which holds weights but no graph. {EXPORT}",
    rb"(?s)....ET\d\d": f"an ExecuTorch program, which is compiled for that runtime. {EXPORT}",
}


def description(path: Path) -> str | None:
    """Says what a file is and how to export it, if its content is PyTorch's. The text follows "the file is"."""
    content = wire.mapped(path)
    if bytes(content[:4]) != b"PK\x03\x04":
        return next((text for start, text in _BY_START.items() if re.match(start, content)), None)
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return None
    return next((text for name, text in _BY_MEMBER.items() if any(re.fullmatch(name, one) for one in members)), None)


def advice_by_name(path: Path) -> str:
    """Returns a sentence to append for a file or a folder that only names suggest to be PyTorch's, or else nothing."""
    files = path.iterdir() if path.is_dir() else [path]
    if not any(file.suffix.lower() in SUFFIXES for file in files):
        return ""
    return f" If the model is PyTorch's, export it with {_CALL.format('model.eval()')}"
