"""What runs on a Dask worker."""

import os
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

from distributed import get_worker

from modelbuild.execution.call import Outcome, mapped
from modelbuild.execution.cluster import Shipment
from modelbuild.execution.interpreter import Interpreter
from modelbuild.execution.memo import Memo
from modelbuild.execution.pool import Pool
from modelbuild.execution.signature import Signer

Result: TypeAlias = tuple[Outcome, dict[str, bytes]]

_SIGNER = Signer(Memo(), Interpreter.current())
_POOL_LOCK = threading.Lock()


def toolchain(module: str, target: str | None) -> dict[str, str]:
    return dict(_SIGNER.toolchain(module, target))


def perform(shipment: Shipment, uploads: Mapping[str, bytes]) -> Result:
    """Run the stage in a process of its own, so that a crash fails one step and not the Dask worker."""
    worker = get_worker()
    with _POOL_LOCK:
        pool = _pool(worker.state.nthreads)
    with TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True) as scratch:
        root = Path(scratch).absolute()
        for name in (*shipment["folders"], *shipment["empty_folders"]):
            (root / name).mkdir(exist_ok=True)
        for name, content in uploads.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        call = shipment["call"].copy()
        call["files"] = mapped(call["files"], lambda name: str(root / name))
        outcome = pool.perform(call)
        downloads = {name: (root / name).read_bytes() for name in shipment["downloads"] if (root / name).exists()}
    if "error" in outcome:
        for stand_in, folder in shipment["folders"].items():
            outcome["error"] = outcome["error"].replace(f"{root / stand_in}{os.sep}", f"{folder}{os.sep}")
    return outcome, downloads


@cache
def _pool(size: int) -> Pool:
    return Pool(Interpreter.current(), size)
