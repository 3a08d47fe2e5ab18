"""Worker processes, started on first need and kept warm. A crash in one fails a single step."""

import json
import os
import signal
import threading
from collections.abc import Sequence
from contextlib import suppress

from modelbuild.base import progress
from modelbuild.base.errors import Interrupted
from modelbuild.base.parallel import cores
from modelbuild.execution import processes
from modelbuild.execution.call import Outcome, Preload, StageCall
from modelbuild.execution.interpreter import Interpreter

_STAGES_AHEAD = 3  # a second worker would seldom be ready in time for more


class Pool:
    """Workers for up to `size` callers at once, on any threads."""

    def __init__(self, interpreter: Interpreter, size: int) -> None:
        self._interpreter = interpreter
        self._size = size
        self._changed = threading.Condition()
        self._workers: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._busy: list[_Worker] = []
        self._starting = 0
        self._waiting = 0

    def warm_up(self, stages: Sequence[Preload]) -> None:
        """Has one worker import the first stage, and a second the last ones on another core, even for one caller."""
        with self._changed:
            if not self._workers:
                self._start(stages[:1])
            later = [stage for stage in stages[1:] if stage not in self._workers[0].loaded]
            if later and len(self._workers) == 1 and cores() > 1:
                self._start(later[-_STAGES_AHEAD:])

    def perform(self, call: StageCall) -> Outcome:
        worker = self._acquire(Preload.of(call["module"], call["options"]))
        outcome = worker.perform(call)
        with self._changed:
            self._busy.remove(worker)
            self._share_cores()
            if outcome is None:
                self._workers.remove(worker)
            else:
                self._idle.append(worker)
            self._changed.notify_all()
        return worker.cause_of_death() if outcome is None else outcome

    def close(self) -> None:
        """Workers hold nothing worth saving, and unloading their libraries in order would take longer than a step."""
        for worker in self._workers:
            worker.kill()

    def _acquire(self, stage: Preload) -> "_Worker":
        """Whichever worker is free first. A busy one often finishes long before a new one has imported NumPy."""
        with self._changed:
            self._waiting += 1
            try:
                while not self._idle:
                    if self._starting < self._waiting and len(self._workers) < self._size:
                        self._start([stage])
                    self._changed.wait()
                worker = max(reversed(self._idle), key=lambda worker: stage in worker.loaded)
                worker.loaded.add(stage)
                self._idle.remove(worker)
                self._busy.append(worker)
                self._share_cores()
                return worker
            finally:
                self._waiting -= 1

    def _share_cores(self) -> None:
        """Divide the cores among the steps that are running, unless the user has set the number of threads."""
        for worker in () if "OMP_NUM_THREADS" in os.environ else self._busy:
            worker.give(max(1, cores() // len(self._busy)))

    def _start(self, stages: Sequence[Preload]) -> None:
        worker = _Worker(self._interpreter, stages, self._size)
        self._workers.append(worker)
        self._starting += 1
        threading.Thread(target=self._offer_when_ready, args=(worker,), daemon=True).start()

    def _offer_when_ready(self, worker: "_Worker") -> None:
        worker.await_ready()
        with self._changed:
            self._starting -= 1
            self._idle.insert(0, worker)  # even if it has died, so that a step fails and says so
            self._changed.notify_all()


class _Worker:
    """It shares the driver's standard error, so that a stage's log and warnings are seen."""

    def __init__(self, interpreter: Interpreter, stages: Sequence[Preload], jobs: int) -> None:
        self.loaded = set(stages)
        self._process = processes.take(interpreter.executable, jobs)
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._tell([interpreter.search_path, stages])

    def await_ready(self) -> None:
        for line in self._replies:  # a site-wide hook may print before the worker has taken the pipe
            if line.endswith(b'"ready"\n'):
                return

    def perform(self, call: StageCall) -> Outcome | None:
        """None if the worker is dead."""
        self._tell(call)
        try:
            while isinstance(reply := json.loads(self._replies.readline()), list):
                progress.forward(progress.Report(*reply))
            outcome: Outcome = reply
        except (OSError, ValueError):
            return None
        return outcome

    def give(self, threads: int) -> None:
        self._tell(threads)

    def cause_of_death(self) -> Outcome:
        with suppress(OSError):
            self._requests.close()
        status = self._process.wait()
        if status == -signal.SIGINT:
            return Outcome(error="interrupted", kind=Interrupted.__name__)
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Outcome(error=f"the worker process died ({how}). If memory ran out, try fewer jobs at once.")

    def kill(self) -> None:
        self._process.kill()

    def _tell(self, message: object) -> None:
        line = json.dumps(message).encode() + b"\n"
        with suppress(OSError, ValueError):  # it is dead, as the missing reply will show
            self._requests.write(line)
            self._requests.flush()
