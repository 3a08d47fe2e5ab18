"""Running steps on a Dask cluster that shares no file system with the driver.

The driver lists what must travel (here). A local worker, which may import Dask where SCons may not, sends it and
waits (`relay`). A Dask worker unpacks it and runs the stage (`task`).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from modelbuild.execution.call import Outcome, StageCall, describe

if TYPE_CHECKING:
    from modelbuild.execution.runner import Backend
    from modelbuild.execution.settings import Settings
    from modelbuild.execution.signature import Job

RELAY = "modelbuild.execution.cluster.relay"


class Shipment(TypedDict):
    """A call whose paths are `<stand-in for a folder>/<the rest>`, so that neighbours stay neighbours."""

    call: StageCall
    packages: list[str]  # the frontend and the targets that the stage is told
    toolchain: dict[str, str]
    folders: dict[str, str]  # from each stand-in to the driver's folder
    empty_folders: list[str]
    uploads: list[str]
    downloads: list[str]


def backend(perform: Callable[[StageCall], Outcome], settings: Settings) -> Backend:
    def relay(job: Job, drafts: Mapping[Path, Path]) -> Outcome:
        shipment = _shipment(job, drafts)
        options = {"address": settings.cluster, "timeout": settings.timeout, "shipment": shipment}
        return perform({**shipment["call"], "module": RELAY, "files": {}, "options": options})

    return relay


def _shipment(job: Job, drafts: Mapping[Path, Path]) -> Shipment:
    given = job.step.input_paths
    folders = dict.fromkeys(path.parent for path in (*given, *drafts.values()))
    stand_ins = {folder: f"{index}-{folder.name}" for index, folder in enumerate(folders)}

    def shipped(path: Path, folder: Path) -> str:
        return f"{stand_ins[folder]}/{path.relative_to(folder).as_posix()}"

    def named(path: Path) -> str:
        return shipped(path, path.parent)

    return Shipment(
        call=describe(job.step, lambda output: named(drafts[output]), named),
        packages=list(job.step.folders),
        toolchain=dict(job.toolchain),
        folders={stand_in: str(folder) for folder, stand_in in stand_ins.items()},
        empty_folders=[named(path) for path in given if not job.files[path]],
        uploads=[shipped(file, path.parent) for path in given for file in job.files[path] if job.digests[file]],
        downloads=[named(draft) for draft in drafts.values()],
    )
