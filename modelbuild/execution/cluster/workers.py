"""Which of a cluster's workers answer, and would give the same bytes as this machine."""

import sys
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from functools import cache, partial
from typing import Any, NamedTuple

from modelbuild.base.errors import ModelError
from modelbuild.execution.background import in_background
from modelbuild.execution.cluster import Shipment, task

POLL_SECONDS = 0.5
_HINT = "Install the same modelbuild and libraries on the workers as here."


class _Question(NamedTuple):
    answer: Future[Any]
    asked: float


class Workers:
    """Each worker is asked by itself, so that a silent one holds up no other. It is passed over until it answers."""

    def __init__(self, client: Any, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._questions: dict[str, _Question] = {}

    def fit_for(self, shipment: Shipment) -> list[str]:
        """Returns the workers whose code and libraries are those in the step's signature."""
        ours, deadline = shipment["toolchain"], time.monotonic() + self._timeout
        while True:
            listed = in_background(self._client.nthreads).result(self._timeout)
            answers = self._answers(listed, shipment)
            if fit := [worker for worker, answer in answers.items() if answer == ours]:
                for worker in sorted(answers.keys() - fit):
                    if isinstance(answers[worker], dict | None):  # and not just lost
                        _warn_once(f"the worker {worker} is not used: {_mismatch(answers[worker], ours)}")
                return fit
            if time.monotonic() > deadline:  # until then, one may be starting or restarting
                lines = [f"\n  {worker}: {_mismatch(answer, ours)}" for worker, answer in answers.items()]
                if lines:
                    raise ModelError(f"no worker of the cluster would give the same bytes:{''.join(lines)}\n{_HINT}")
                raise ModelError("the cluster has no workers")
            time.sleep(POLL_SECONDS)

    def silent(self, workers: Iterable[str]) -> list[str]:
        """Pings these workers, and returns those that have owed an answer for longer than the timeout."""
        waiting = [worker for worker in workers if not self._ask(worker, time.time)]
        return [worker for worker in waiting if time.monotonic() - self._questions[worker].asked > self._timeout]

    def _answers(self, workers: Iterable[str], shipment: Shipment) -> dict[str, Any]:
        """Each worker's toolchain, or its exception, or None if it is silent."""
        for answer, asked in self._questions.values():  # a ping may still be on its way back
            wait([answer], max(0, asked + self._timeout - time.monotonic()))
        question = partial(task.toolchain, shipment["call"]["module"], tuple(shipment["packages"]))
        answers = {worker: self._ask(worker, question) for worker in workers}
        done = wait(filter(None, answers.values()), self._timeout).done
        return {
            worker: answer.exception() or answer.result()[worker] if answer and answer in done else None
            for worker, answer in answers.items()
        }

    def _ask(self, worker: str, question: Any) -> Future[Any] | None:
        """None if the worker has yet to answer the last question."""
        if worker in self._questions and not self._questions[worker].answer.done():
            return None
        answer = in_background(partial(self._client.run, question, workers=[worker], on_error="return"))
        self._questions[worker] = _Question(answer, time.monotonic())
        return answer


def _mismatch(theirs: Mapping[str, str] | BaseException | None, ours: Mapping[str, str]) -> str:
    if not isinstance(theirs, Mapping):
        return f"the worker answered {theirs!r}" if theirs else "no answer came"
    names = [name for name in sorted({*theirs, *ours}) if theirs.get(name) != ours.get(name)]
    return "; ".join(
        "modelbuild has other code there"
        if name == "modelbuild"
        else f"{name} is {theirs.get(name, 'absent')} there and {ours.get(name, 'absent')} here"
        for name in names
    )


@cache
def _warn_once(message: str) -> None:
    sys.stderr.write(f"modelbuild: warning: {message}\n")
