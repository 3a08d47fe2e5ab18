"""What runs on a Dask worker."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

from distributed import get_worker

from modelbuild.base.errors import Interrupted
from modelbuild.execution.call import Outcome, mapped
from modelbuild.execution.cluster import Shipment
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.interpreter import Interpreter
from modelbuild.execution.pool import Pool
from modelbuild.execution.signature import Signer

TaskResult: TypeAlias = tuple[Outcome, dict[str, bytes]]


class _Installation:
    """The code on this worker at one moment, and the processes that have loaded it."""

    _lock = threading.Lock()
    _current: "_Installation | None" = None

    def __init__(self) -> None:
        self._interpreter = Interpreter.current()
        self.signer = Signer(DigestCache(), self._interpreter)
        self.signer.code.pin()
        self._pool: Pool | None = None

    @classmethod
    def current(cls, module: str, folders: tuple[str, ...]) -> "_Installation":
        with cls._lock:
            if cls._current is None or cls._current.signer.changed_code(module, folders):
                cls._current = cls()
            return cls._current

    def pool(self, size: int) -> Pool:
        with self._lock:
            self._pool = self._pool or Pool(self._interpreter, size)
            return self._pool


def toolchain(module: str, folders: tuple[str, ...]) -> dict[str, str]:
    return _Installation.current(module, folders).signer.toolchain(module, folders)


def perform(shipment: Shipment, uploads: Mapping[str, bytes]) -> TaskResult:
    """Run the stage in a process of its own, so that a crash fails one step and not the Dask worker."""
    worker, stage = get_worker(), (shipment["call"]["module"], tuple(shipment["packages"]))
    installation = _Installation.current(*stage)
    with TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True) as scratch:
        root = Path(scratch).absolute()
        for name in (*shipment["folders"], *shipment["empty_folders"]):
            (root / name).mkdir(exist_ok=True)
        for name, content in uploads.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        call = shipment["call"].copy()
        call["files"] = mapped(call["files"], lambda name: str(root / name))
        outcome = installation.pool(worker.state.nthreads).perform(call)
        downloads = {name: (root / name).read_bytes() for name in shipment["downloads"] if (root / name).exists()}
    if installation.signer.toolchain(*stage) != shipment["toolchain"] or installation.signer.changed_code(*stage):
        changed = f"the worker {worker.address} was upgraded during the build. Start the build again."
        return Outcome(error=changed, kind=Interrupted.__name__), {}
    if "error" in outcome:
        for stand_in, folder in shipment["folders"].items():
            outcome["error"] = outcome["error"].replace(f"{root / stand_in}{os.sep}", f"{folder}{os.sep}")
    return outcome, downloads
