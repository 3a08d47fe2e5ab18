"""A stage's call and its outcome, in a form that can cross to another process."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from traceback import format_exception
from typing import Any, TypedDict

from modelbuild.errors import ModelError, UsageError
from modelbuild.plan.step import Files, Step

TRACEBACK_SWITCH = "MODELBUILD_TRACEBACK"


class Call(TypedDict):
    stage: str
    files: dict[str, str | list[str] | None]
    options: dict[str, Any]
    traceback: bool


class Outcome(TypedDict, total=False):
    notes: list[str]
    error: str
    wrong_call: bool


def describe(step: Step, outputs: Callable[[Path], object], inputs: Callable[[Path], object] = str) -> Call:
    """The call for a step, with each path put through `inputs` or `outputs`."""
    files = _mapped(step.inputs, inputs) | _mapped(step.outputs, outputs)
    return Call(stage=step.stage, files=files, options=dict(step.options), traceback=wants_traceback())


def perform(call: Call, root: Path = Path()) -> Outcome:
    """Run a stage in this process. Relative paths are taken from `root`."""
    files = {
        keyword: [root / name for name in entry] if isinstance(entry, list) else entry and root / entry
        for keyword, entry in call["files"].items()
    }
    try:
        stage = import_module(f"modelbuild.stages.{call['stage']}")
        return Outcome(notes=list(stage.run(**files, **call["options"]) or ()))
    except Exception as error:
        return Outcome(error=explain(error, traceback=call["traceback"]), wrong_call=isinstance(error, UsageError))


def wants_traceback() -> bool:
    return os.environ.get(TRACEBACK_SWITCH, "0") not in ("", "0")


def explain(error: Exception, *, traceback: bool = False) -> str:
    """Any exception as a message for users."""
    if traceback:
        return f"{explain(error)}\n{''.join(format_exception(error)).rstrip()}"
    if isinstance(error, ModelError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory. Try fewer jobs at once, or smaller input sizes."
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("modelbuild"):
        return f"{error}. Install modelbuild, with its dependencies, for the Python that runs the steps."
    return (
        f"modelbuild failed unexpectedly with {type(error).__name__}: {str(error).strip()[:500]}\n"
        f"This is a bug in modelbuild. Set {TRACEBACK_SWITCH}=1 to see where, and please report it."
    )


def _mapped(files: Files, place: Callable[[Path], object]) -> dict[str, str | list[str] | None]:
    return {
        keyword: [str(place(path)) for path in entry] if isinstance(entry, tuple) else entry and str(place(entry))
        for keyword, entry in files.items()
    }
