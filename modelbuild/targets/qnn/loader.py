"""Qnn artifacts run on Qualcomm's emulation of the HTP, set to the chip that they were compiled for.

Every artifact is offered to this module, so it imports nothing heavy until one is compiled. Only running needs the
provider, so a file can be inspected without it.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.formats.protobuf import wire
from modelbuild.runtime import session
from modelbuild.runtime.program import Loader, Operation, TensorInfo
from modelbuild.targets.onnx import loader as onnx_loader
from modelbuild.targets.qnn.process import ProviderError, ProviderProcess, require_provider
from modelbuild.targets.qnn.spec import COMPATIBILITY_KEY, SOC_MODELS

_METADATA = 14  # the field's number in ModelProto


def recognizes(content: memoryview) -> bool:
    try:
        entries = [field.payload for field in wire.fields(content) if field.number == _METADATA]
    except wire.WireError:
        return False
    return onnx_loader.recognizes(content) and any(COMPATIBILITY_KEY.encode() in bytes(entry) for entry in entries)


def runtime() -> str:
    require_provider()
    return f"Qualcomm's emulation of the HTP, in onnxruntime-qnn {version('onnxruntime-qnn')}"


class _QnnProgram:
    memories: Sequence[tuple[TensorInfo, TensorInfo]] = ()

    def __init__(self, path: Path) -> None:
        from modelbuild.targets.qnn.context_file import ContextFile

        self._path, self._file = path, ContextFile(path)
        self.inputs, self.outputs = self._file.inputs, self._file.outputs
        number = self._file.soc_model
        chip = next((name for name, known in SOC_MODELS.items() if known == number), f"chip {number}")
        self.description = f"QNN {self._file.qnn_version} context binary for {chip}, HTP v{self._file.htp}"

    def operations(self) -> Sequence[Operation]:
        return self._file.operations()

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        cast = session.cast_feeds(feeds, self.inputs)
        try:
            results = self._emulator.call("run", cast)
        except ProviderError as error:
            raise ModelError(f"the HTP emulator cannot run it: {error}") from None
        return {port.name: np.asarray(result) for port, result in zip(self.outputs, results, strict=True)}

    def trace(self, feeds: Mapping[str, Array]) -> Arrays:
        """Returns nothing, since a context binary shows no inner tensor."""
        return {}

    @cached_property
    def _emulator(self) -> ProviderProcess:
        emulator = ProviderProcess(self._file.soc_model)
        emulator.call("load", self._path.read_bytes())
        return emulator


LOADER = Loader(recognizes, _QnnProgram, runtime)
