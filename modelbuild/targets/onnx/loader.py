"""ONNX artifacts need no simulation: they run in onnxruntime itself.

Every artifact is offered to this module, so it imports nothing heavy until one is ONNX.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import Fault
from modelbuild.formats.protobuf import wire
from modelbuild.runtime.program import Loader, Operation, TensorInfo
from modelbuild.runtime.session import Session, description
from modelbuild.targets.onnx.spec import Options

if TYPE_CHECKING:
    from modelbuild.runtime.onnx_contents import Contents

_IR_VERSION_TAG = b"\x08"  # no other artifact starts with it
_GRAPH = 7


def recognizes(content: memoryview) -> bool:
    try:
        return content[:1] == _IR_VERSION_TAG and any(field.number == _GRAPH for field in wire.fields(content))
    except wire.WireError:
        return False


def hazards(path: Path, options: Options) -> list[Fault]:
    if not (options.for_sentis or options.precision.needs_calibration):
        return []
    from modelbuild.targets.onnx import htp_hazards, portability

    return portability.hazards(path) if options.for_sentis else htp_hazards.hazards(path)


class _OnnxProgram:
    """A file in a session with onnxruntime's default optimisations, as an application would open it."""

    memories: Sequence[tuple[TensorInfo, TensorInfo]] = ()

    def __init__(self, path: Path) -> None:
        self._path = path
        self._session = Session(path, optimized=True)
        self.inputs, self.outputs = self._session.inputs, self._session.outputs

    @property
    def description(self) -> str:
        return self._contents.description

    def operations(self) -> Sequence[Operation]:
        return self._contents.operations()

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        return self._session.run(feeds)

    def trace(self, feeds: Mapping[str, Array]) -> Arrays:
        return self._tracing_session.run(feeds)

    @cached_property
    def _contents(self) -> "Contents":
        from modelbuild.runtime.onnx_contents import Contents

        return Contents(self._path)

    @cached_property
    def _tracing_session(self) -> Session:
        return Session(self._contents.with_every_output(), folder=self._path.parent)


LOADER = Loader(recognizes, _OnnxProgram, description, hazards, is_native=True)
