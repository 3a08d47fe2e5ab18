"""A stage's call and its outcome, in a form that can cross to another process."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict

from modelbuild.base import logs
from modelbuild.base.errors import Interrupted, ModelError, UsageError
from modelbuild.base.messages import displayable

if TYPE_CHECKING:  # a worker has no use for it
    from modelbuild.plan.step import Step

TRACEBACK_SWITCH = "MODELBUILD_TRACEBACK"


class StageCall(TypedDict):
    module: str  # whose `run` to call
    files: dict[str, str | list[str] | None]
    options: dict[str, Any]
    traceback: bool
    verbose: bool


class Preload(NamedTuple):
    """A stage whose code is to be imported before it is called."""

    module: str
    target: str | None = None  # that it will be told

    @classmethod
    def of(cls, module: str, options: Mapping[str, Any]) -> Self:
        return cls(module, options.get("target"))


class Outcome(TypedDict, total=False):
    notes: list[str]
    digests: dict[str, str]  # by path, of the outputs that need not be read to know them
    error: str
    kind: str  # the name of the error's class


class StepResult(NamedTuple):
    """What a step that succeeded has written and said."""

    digests: list[str]
    notes: list[str]


def describe(step: "Step", outputs: Callable[[Path], str], inputs: Callable[[Path], str] = str) -> StageCall:
    """The call for a step, with each path put through `inputs` or `outputs`."""
    files = mapped(step.inputs, inputs) | mapped(step.outputs, outputs)
    return StageCall(
        module=step.module,
        files=files,
        options={**step.options, **step.secrets},
        traceback=wants_traceback(),
        verbose=logs.is_verbose(),
    )


def perform(call: StageCall) -> Outcome:
    """Run a stage in this process."""
    logs.configure(verbose=call["verbose"])
    try:
        run = import_module(call["module"]).run
        return Outcome(notes=list(run(**mapped(call["files"], Path), **call["options"]) or ()))
    except (Exception, SystemExit) as error:  # users' readers run here too
        return Outcome(error=explain(error, traceback=call["traceback"]), kind=type(error).__name__)


def preload(stages: Iterable[Preload]) -> None:
    """Imports each stage, and through its own `preload` what its `run` would import later."""
    for stage in stages:
        with suppress(Exception):  # the call itself will meet the same failure, and report it
            if hook := getattr(import_module(stage.module), "preload", None):
                hook(stage.target)


def notes_of(outcome: Outcome) -> list[str]:
    """Raises the outcome's error, if it is one."""
    if "error" in outcome:
        kinds = {kind.__name__: kind for kind in (UsageError, Interrupted)}
        raise kinds.get(outcome.get("kind", ""), ModelError)(outcome["error"])
    return outcome["notes"]


def mapped(files: Mapping[str, Any], place: Callable[[Any], object]) -> dict[str, Any]:
    """A step's or a call's files with each path put through `place`."""
    return {
        keyword: [place(path) for path in entry] if isinstance(entry, list | tuple) else entry and place(entry)
        for keyword, entry in files.items()
    }


def wants_traceback() -> bool:
    return os.environ.get(TRACEBACK_SWITCH, "0") not in ("", "0")


def explain(error: BaseException, *, traceback: bool = False) -> str:
    """Any exception as a message for users."""
    from traceback import format_exception

    where = f"\n{''.join(format_exception(error)).rstrip()}" if traceback else ""
    return displayable(_message(error) + where)


def _message(error: BaseException) -> str:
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
