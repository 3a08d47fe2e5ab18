"""The Dask client: it picks the workers that would give the same bytes, and sees a call through the loss of any."""

import logging
import sys
import time
import warnings
from collections.abc import Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cache, partial
from pathlib import Path
from typing import Any

from modelbuild.errors import ModelError, missing_extra
from modelbuild.execution.call import notes_of
from modelbuild.execution.cluster import Shipment

try:
    import distributed

    from modelbuild.execution.cluster import task
except ImportError:
    raise missing_extra("cluster", "MODELBUILD_CLUSTER") from None

_ATTEMPTS = 3
_POLL_SECONDS = 0.5
_WAY_OUT = "Install the same modelbuild and libraries on the workers as here."


def run(*, address: str, timeout: float, shipment: Shipment) -> list[str]:
    uploads = {name: _local(shipment, name).read_bytes() for name in shipment["uploads"]}
    with warnings.catch_warnings(action="ignore"):  # Dask's, about large tasks, and versions that we judge ourselves
        outcome, downloads = _see_through(address, timeout, shipment, uploads)
    for name in shipment["downloads"]:
        if name in downloads:
            _local(shipment, name).write_bytes(downloads[name])
    return notes_of(outcome)


def _local(shipment: Shipment, name: str) -> Path:
    stand_in, _, rest = name.partition("/")
    return Path(shipment["folders"][stand_in], rest)


def _see_through(address: str, timeout: float, shipment: Shipment, uploads: dict[str, bytes]) -> task.Result:
    client = _connect(address, timeout)
    try:
        for _ in range(_ATTEMPTS):
            workers = _fit_workers(client, shipment, timeout)
            # The inputs travel inside the task, which the scheduler keeps, so that it can start again elsewhere.
            future = client.submit(partial(task.perform, shipment, uploads), workers=workers, pure=False)
            if result := _await(client, future, workers):
                return result
    except (OSError, CancelledError, distributed.client.ClosedClientError) as error:
        raise ModelError(f"the connection to the cluster at {address} was lost: {error}") from None
    raise ModelError(f"the cluster at {address} lost its workers {_ATTEMPTS} times while they ran this step")


@cache
def _connect(address: str, timeout: float) -> Any:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        return distributed.Client(address, timeout=timeout, set_as_default=False, name="modelbuild")
    except (OSError, ValueError) as error:
        raise ModelError(f"MODELBUILD_CLUSTER is {address!r}, where no Dask scheduler answers: {error}") from None


def _fit_workers(client: Any, shipment: Shipment, timeout: float) -> list[str]:
    """The workers whose code and libraries are those in the step's signature."""
    deadline = time.monotonic() + timeout
    while True:
        answers = client.run(task.toolchain, shipment["call"]["module"], shipment["target"], on_error="return")
        if fit := [worker for worker, answer in answers.items() if answer == shipment["toolchain"]]:
            for worker in sorted(answers.keys() - fit):
                if isinstance(answers[worker], dict):  # and not just lost
                    _warn_once(f"the worker {worker} is not used: {_mismatch(answers[worker], shipment['toolchain'])}")
            return fit
        if time.monotonic() > deadline:  # until then, one may be starting or restarting
            lines = [f"\n  {worker}: {_mismatch(answer, shipment['toolchain'])}" for worker, answer in answers.items()]
            if lines:
                raise ModelError(f"no worker of the cluster would give the same bytes:{''.join(lines)}\n{_WAY_OUT}")
            raise ModelError("the cluster has no workers")
        time.sleep(_POLL_SECONDS)


def _await(client: Any, future: Any, workers: list[str]) -> task.Result | None:
    """None once all the workers that may run it are gone, for the scheduler would wait for them for ever."""
    with ThreadPoolExecutor(1) as thread:
        arrival = thread.submit(future.result)  # Dask's own timeout would start a long download over at every poll
        try:
            while not wait([arrival], _POLL_SECONDS).done:
                if not client.nthreads(workers):
                    return None
            result: task.Result = arrival.result()
            return result
        except distributed.KilledWorker:
            return None
        finally:
            future.cancel()  # which frees the thread, and the cluster's copy of the files


def _mismatch(theirs: Mapping[str, str] | Exception, ours: Mapping[str, str]) -> str:
    if isinstance(theirs, Exception):
        return f"it answered {theirs!r}"
    names = [name for name in sorted({*theirs, *ours}) if theirs.get(name) != ours.get(name)]
    return "; ".join(
        "its modelbuild has other code"
        if name == "modelbuild"
        else f"{name} is {theirs.get(name, 'absent')} there and {ours.get(name, 'absent')} here"
        for name in names
    )


@cache
def _warn_once(message: str) -> None:
    sys.stderr.write(f"modelbuild: warning: {message}\n")
