"""A LiteRT interpreter that is quiet, repeatable, and fails with a `ModelError`."""

import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError, import_failure

_STDERR = 2
_ONE_THREAD = threading.Lock()  # an interpreter has one set of tensors, and the process one standard error
_SOURCE_LINE = re.compile(r"\S+\.(cc|h):\d+ ")


def description() -> str:
    return f"LiteRT {_package().__version__}"


class LiteRtSession:
    """Runs a signature of a file or of its bytes or, with no signature, the first subgraph under its tensors' names.

    It uses XNNPACK, as an app does by default, unless `builtin_kernels` is set.
    """

    def __init__(self, model: Path | bytes, signature: str | None = None, *, builtin_kernels: bool = False) -> None:
        self.description = description()
        litert = import_module("ai_edge_litert.interpreter")
        source = {"model_content": model} if isinstance(model, bytes) else {"model_path": os.fsencode(model)}
        kernels = litert.OpResolverType["BUILTIN_WITHOUT_DEFAULT_DELEGATES" if builtin_kernels else "AUTO"]
        with _ONE_THREAD, _explained("load"):
            self._interpreter = litert.Interpreter(**source, num_threads=1, experimental_op_resolver_type=kernels)
            self._runner = None if signature is None else self._interpreter.get_signature_runner(signature)

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        """Returns every output. The inputs must have the types that the file declares, and are resized to fit."""
        feeds = {name: np.require(value, requirements=["C", "A"]) for name, value in feeds.items()}
        with _ONE_THREAD, _explained("run"):
            return self._runner(**feeds) if self._runner else self._run_first_subgraph(feeds)

    def _run_first_subgraph(self, feeds: Mapping[str, Array]) -> Arrays:
        interpreter = self._interpreter
        inputs = {port["index"]: feeds[port["name"]] for port in interpreter.get_input_details()}
        for index, value in inputs.items():
            interpreter.resize_tensor_input(index, value.shape)
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        for index, value in inputs.items():
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return {port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}


def _package() -> Any:
    try:
        return import_module("ai_edge_litert")
    except ImportError as error:
        raise import_failure(error, "ai_edge_litert", "litert", "Running a .tflite file") from None


@contextmanager
def _explained(verb: str) -> Iterator[None]:
    """Silences the runtime, whose log has no setting, and turns its errors into ours."""
    sys.stderr.flush()
    saved = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    except (RuntimeError, ValueError) as error:
        raise ModelError(f"LiteRT cannot {verb} it: {' '.join(_SOURCE_LINE.sub('', str(error)).split())}") from None
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
