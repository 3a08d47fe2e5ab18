"""LiteRT artifacts need no simulation: they run in LiteRT itself, which is imported only once one is run."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.formats.protobuf import wire
from modelbuild.formats.tflite import reading
from modelbuild.formats.tflite.schema import IDENTIFIER
from modelbuild.runtime.litert_session import LiteRtSession, description
from modelbuild.runtime.program import Loader, Operation, TensorInfo, require_inputs
from modelbuild.targets.litert.contents import DEFAULT_SIGNATURE, Contents
from modelbuild.targets.litert.portability import hazards


class _LiteRtProgram:
    """One signature of a file, on the CPU with XNNPACK, as an application would open it."""

    memories: Sequence[tuple[TensorInfo, TensorInfo]] = ()

    def __init__(self, path: Path, signature: str | None = None) -> None:
        self._path = path
        self._contents = contents = Contents(reading.read(wire.mapped(path)), signature)
        self.description = contents.description
        self.inputs = [contents.info(index, name) for name, index in contents.inputs.items()]
        self.outputs = [contents.info(index, name) for name, index in contents.outputs.items()]

    def operations(self) -> Sequence[Operation]:
        return self._contents.operations()

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        results = self._session.run(self._fitted(feeds))
        return {port.name: results[port.name] for port in self.outputs}

    def trace(self, feeds: Mapping[str, Array]) -> Arrays:
        return self._tracing_session.run(self._fitted(feeds))

    def _fitted(self, feeds: Mapping[str, Array]) -> Arrays:
        """Casts the inputs to their types. LiteRT would resize even a fixed input, so their shapes are checked here."""
        require_inputs(feeds, [port.name for port in self.inputs], optional=())
        for port in self.inputs:
            shape = feeds[port.name].shape
            if len(shape) != len(port.shape) or any(
                size not in (-1, n) for size, n in zip(port.shape, shape, strict=True)
            ):
                raise ModelError(f"input {port.name!r} has shape {list(shape)}, expected {list(port.shape)}")
        return {port.name: feeds[port.name].astype(port.dtype, copy=False) for port in self.inputs}

    @cached_property
    def _session(self) -> LiteRtSession:
        return LiteRtSession(self._path, self._contents.key)

    @cached_property
    def _tracing_session(self) -> LiteRtSession:
        return LiteRtSession(self._contents.ending_in(self._contents.operators), DEFAULT_SIGNATURE)


LOADER = Loader(
    lambda content: content[4:8] == IDENTIFIER, _LiteRtProgram, description, hazards, _LiteRtProgram, is_native=True
)
