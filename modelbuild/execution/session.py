"""What lasts for one run of a driver: the digests, the workers and the connections, each made on first need."""

from __future__ import annotations

import gc
import logging
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from modelbuild.base import logs
from modelbuild.base.memo import Memo
from modelbuild.execution.digest_cache import DigestCache, is_file
from modelbuild.execution.interpreter import Interpreter
from modelbuild.execution.settings import Settings
from modelbuild.execution.signature import Job, Signer, unsigned_job
from modelbuild.plan.step import PUBLISH, Step

if TYPE_CHECKING:
    from modelbuild.execution.cache import Cache
    from modelbuild.execution.call import StepResult
    from modelbuild.execution.pool import Pool
    from modelbuild.execution.runner import Backend

T = TypeVar("T")
C = TypeVar("C")

_WORTH_COLLECTING = 64 << 20  # bytes of inputs
_log = logging.getLogger(__name__)


class BuildSession:
    """Safe to use from several threads.

    `in_process` is for a driver that runs every step and records none. Stages then need no worker and no signature,
    unless the settings name an interpreter, a cache or a cluster.
    """

    def __init__(self, digest_cache: DigestCache, *, in_process: bool = False) -> None:
        self.digest_cache = digest_cache
        self._in_process = in_process
        self._lock = threading.RLock()
        self._made: Memo[Any] = Memo()
        self._closing = ExitStack()
        self._closing.callback(digest_cache.save)

    def close(self) -> None:
        self._closing.close()

    def recipe(self, step: Step, python: str) -> bytes:
        """All that decides a step's outputs, but for its inputs' contents."""
        return self._signer(python).recipe(step)

    def job(self, step: Step, settings: Settings, seen: Mapping[Path, str]) -> Job:
        if self._in_process and not (settings.python or settings.cache_dir or settings.remote or settings.cluster):
            return unsigned_job(step, self.digest_cache, self.digest_cache.digest)
        return self._signer(settings.python).job(step, seen)

    def expect(self, steps: Iterable[Step], settings: Settings) -> None:
        """Says that these steps will probably run, in this order. Their imports take longer than most steps do."""
        from modelbuild.execution import cluster
        from modelbuild.execution.call import Preload

        if stages := [Preload.of(step.module, step.options) for step in steps if step.stage != PUBLISH]:
            self._pool(settings).warm_up([Preload(cluster.RELAY)] if settings.cluster else stages)

    def run(self, job: Job, settings: Settings, stale: Iterable[Path] = (), why: Iterable[str] = ()) -> StepResult:
        """Run a step and cache its result. If it fails, the files in `stale` are removed.

        `why` has the driver's reasons to think it out of date, for the log.
        """
        from modelbuild.execution import runner

        backend, cache = self._backend(job.step, settings), self._cache(job.step, settings)
        logs.configure(verbose=settings.verbose)
        if job.step.stage != PUBLISH:
            cached = f"no cache holds its key {job.key[:16]}" if cache else "no cache is in use"
            _log.debug(
                "%s %s runs, since %s", job.step.name, job.step.output_paths[0].name, " and ".join([*why, cached])
            )
        result = runner.run(job, backend, self._signer(settings.python) if job.key else None, cache, stale)
        if self._in_process and _input_bytes(job) > _WORTH_COLLECTING:
            gc.collect()  # graphs are cyclic, so the step's weights would stay in memory beside the next one's
        return result

    def retrieve(self, job: Job, settings: Settings) -> StepResult | None:
        """Put a step's cached outputs in place, or return None."""
        from modelbuild.execution import runner

        cache = self._cache(job.step, settings)
        return runner.retrieve(job, cache, self.digest_cache) if cache else None

    def store(self, job: Job, settings: Settings, digests: list[str]) -> None:
        """Cache the outputs of a step that ran in an earlier build."""
        from modelbuild.execution import call

        if cache := self._cache(job.step, settings):
            cache.store(job.key, job.step.output_paths, call.StepResult(digests, []))

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            made: T = self._made.once(key, make)
            return made

    def _interpreter(self, python: str) -> Interpreter:
        return self._once(("python", python), lambda: Interpreter.at(python) if python else Interpreter.current())

    def _signer(self, python: str) -> Signer:
        return self._once(("signer", python), lambda: Signer(self.digest_cache, self._interpreter(python)))

    def _pool(self, settings: Settings) -> Pool:
        from modelbuild.execution.pool import Pool

        def start() -> Pool:
            self._signer(settings.python).code.pin()
            pool = Pool(self._interpreter(settings.python), settings.jobs)
            self._closing.callback(pool.close)
            return pool

        return self._once(("pool", settings.python), start)

    def _backend(self, step: Step, settings: Settings) -> Backend:
        from modelbuild.execution import call, runner

        perform = call.perform if self._in_process and not settings.python else self._pool(settings).perform
        if step.local:
            return runner.on_this_machine(self._one_at_a_time(perform))
        if settings.cluster and not step.secrets:
            from modelbuild.execution import cluster

            return cluster.backend(perform, settings)
        return runner.on_this_machine(perform)

    def _one_at_a_time(self, perform: Callable[[C], T]) -> Callable[[C], T]:
        def locked(call: C) -> T:
            with self._once("device", threading.Lock):
                return perform(call)

        return locked

    def _cache(self, step: Step, settings: Settings) -> Cache | None:
        folder, remote = settings.cache_dir, settings.remote
        if step.stage == PUBLISH or step.volatile or not (folder or remote):
            return None
        from modelbuild.execution.cache import Cache, CacheTier
        from modelbuild.execution.folder_store import FolderStore

        writable = not settings.cache_read_only
        tiers = [self._once(folder, lambda: CacheTier(FolderStore(folder), writable=writable))] if folder else []
        if remote:
            from modelbuild.execution.http_store import HttpStore

            store = self._once(("server", remote), lambda: HttpStore(remote.url, remote.token, settings.timeout))
            tiers.append(self._once(remote, lambda: CacheTier(store, writable=writable and not remote.read_only)))
        return Cache(tiers)


def _input_bytes(job: Job) -> int:
    return sum(file.stat().st_size for files in job.files.values() for file in files if is_file(file))
