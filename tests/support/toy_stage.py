"""A stand-in for every stage, so that the build machinery is tested in milliseconds and with faults to order.

An output is a digest of the stage's name, its options and all that it read. Lines of a source that start with `#` are
comments. A line `<stage>: <order>` is passed on from file to file, and makes that stage misbehave.
"""

import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

from modelbuild.base.errors import ModelError

# A comment by which the guard takes any toy output for one of modelbuild's own.
_MARKERS = '#"format": 1, "target": "format": 1, "passed": Written by modelbuild \x12\nmodelbuild\nmodelbuild-lock 1'
_CHECK_FILE = {
    "format": 1,
    "passed": True,
    "shapes_only": False,
    "samples": {"origin": "random", "count": 2},
    "limits": {},
    "outputs": {},
    "ran_on": {"kind": "simulator", "description": "a toy"},
    "weak": [],
}


def run_as(stage, arguments):
    stage = stage.removeprefix("custom_")
    paths, options = [], {}
    for keyword, value in arguments.items():
        values = value if isinstance(value, list) else [value]
        if values and all(isinstance(entry, Path) for entry in values):
            paths += values
        else:
            options[keyword] = value
    outputs = [path for path in paths if path.parent.name.endswith(".partial")]
    lines = [line for path in paths if path not in outputs for line in _lines(path) if not line.startswith("#")]
    orders = sorted({line for line in lines if ": " in line})
    digest = hashlib.sha256(json.dumps([stage, options, lines]).encode()).hexdigest()
    for index, path in enumerate(outputs):
        path.write_text("".join(f"{line}\n" for line in [f"{digest}/{index}" * 40, *orders, _MARKERS]))
        if stage == "check":
            path.write_text(json.dumps({**_CHECK_FILE, "artifact": digest}))
    own = [order.split(": ")[1].split() for order in orders if order.startswith(f"{stage}: ")]
    return [note for verb, *words in own if (note := _ORDERS[verb](outputs, *words))]


def _lines(path):
    if path.is_dir():
        members = sorted(file for file in path.rglob("*") if file.is_file() and not file.name.startswith("."))
        return [line for member in members for line in [member.name, *_lines(member)]]
    if not path.exists():
        raise ModelError(f"{path} is missing, says the stage")
    content = path.read_bytes()
    _, found, rest = content.partition(b"\n\x08location\x12")
    beside = path.parent / rest[1 : 1 + rest[0]].decode() if found else None
    return content.decode("latin-1").splitlines() + (_lines(beside) if beside else [])


def _refuse(outputs):
    raise ModelError("the toy refuses")


def _wait(outputs, flag):
    """Say which process is here, and stay while that file does."""
    if Path(f"{flag}.armed").exists():
        Path(f"{flag}.new").write_text(str(os.getpid()))
        Path(f"{flag}.new").replace(flag)
        while Path(flag).exists():
            time.sleep(0.01)


def _dawdle(outputs):
    time.sleep(0.03)


_ORDERS = {
    "note": lambda outputs, *words: " ".join(words),
    "pid": lambda outputs: f"pid {os.getpid()}",
    "terminal": lambda outputs: f"terminal {sys.stderr.isatty()}",
    "prefix": lambda outputs: f"prefix {sys.prefix}",
    "print": lambda outputs: print('{"stray": '),
    "refuse": _refuse,
    "bug": lambda outputs: 1 / 0,
    "exit": lambda outputs: sys.exit("goodbye"),
    "crash": lambda outputs: os.kill(os.getpid(), signal.SIGKILL),
    "forget": lambda outputs: outputs[-1].unlink(),
    "swell": lambda outputs: os.truncate(outputs[0], 200_000_000),
    "wait": _wait,
    "dawdle": _dawdle,
}
