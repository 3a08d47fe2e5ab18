"""The Dask client: it picks the workers that would give the same bytes, and sees a call through the loss of any."""

import logging
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, wait
from functools import cache, partial
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError, missing_extra
from modelbuild.execution.background import in_background
from modelbuild.execution.call import notes_of
from modelbuild.execution.cluster import Shipment

try:
    import distributed

    from modelbuild.execution.cluster import task
    from modelbuild.execution.cluster.workers import POLL_SECONDS, Workers
except ImportError:
    raise missing_extra("cluster", "MODELBUILD_CLUSTER") from None

_ATTEMPTS = 3
_SECONDS_TO_TAKE_IN_A_MODEL = 120  # during which a scheduler answers nothing else
_NO_CERTIFICATES = "tls:// needs certificates, in Dask's settings under distributed.comm.tls"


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


def _see_through(address: str, timeout: float, shipment: Shipment, uploads: dict[str, bytes]) -> task.TaskResult:
    client, workers = _connect(address, timeout)
    try:
        for _ in range(_ATTEMPTS):
            fit = workers.fit_for(shipment)
            # The inputs travel inside the task, which the scheduler keeps, so that it can start again elsewhere.
            future = client.submit(partial(task.perform, shipment, uploads), workers=fit, pure=False)
            if result := _await(future, partial(_is_stranded, client, future.key, workers, fit), timeout):
                return result
    except (OSError, CancelledError, distributed.client.ClosedClientError) as error:
        cause = str(error) or "the scheduler does not answer"
        raise ModelError(f"the connection to the cluster at {address} was lost: {cause}") from None
    raise ModelError(f"the cluster at {address} lost its workers {_ATTEMPTS} times while they ran this step")


@cache
def _connect(address: str, timeout: float) -> tuple[Any, Workers]:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=timeout, set_as_default=False, name="modelbuild")
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = _NO_CERTIFICATES if address.startswith("tls://") and isinstance(error, TypeError) else error
        raise ModelError(f"MODELBUILD_CLUSTER is {address!r}, where no Dask scheduler answers: {cause}") from None
    return client, Workers(client, timeout)


def _await(future: Any, is_stranded: Callable[[], bool], timeout: float) -> task.TaskResult | None:
    """None if the task must start again elsewhere."""
    arrival = in_background(future.result)  # Dask's own timeout would start a long download over at every poll
    try:
        while not wait([arrival], POLL_SECONDS).done:
            if in_background(is_stranded).result(max(timeout, _SECONDS_TO_TAKE_IN_A_MODEL)):
                return None
        result: task.TaskResult = arrival.result()
        return result
    except distributed.KilledWorker:
        return None
    finally:
        wait([in_background(future.cancel)], timeout)  # which frees the cluster's copy of the files


def _is_stranded(client: Any, key: str, workers: Workers, fit: list[str]) -> bool:
    """The scheduler would wait for ever for workers that are gone, and for minutes for one that is silent."""
    present = list(client.nthreads(fit))
    if silent := workers.silent(present):
        return any(key in keys for held in (client.processing, client.has_what) for keys in held(silent).values())
    return not present
