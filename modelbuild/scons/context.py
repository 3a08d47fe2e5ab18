"""The session of this SCons process, and the settings that an environment and SCons' flags amount to."""

import atexit
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import SCons.CacheDir
import SCons.Node.FS
import SCons.SConsign
import SCons.Script

from modelbuild.base.errors import ModelError
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.session import BuildSession
from modelbuild.execution.settings import VARIABLES, Settings

_DIGEST_CACHE_NAME = ".modelbuild.digests"
_ONE_JOB = threading.Lock()


@cache
def session() -> BuildSession:
    """First called once the SConscripts are read, when the place of SCons' signature file is final."""
    signatures = _top() / (SCons.SConsign.DB_Name or ".sconsign")
    opened = BuildSession(DigestCache(signatures.with_name(_DIGEST_CACHE_NAME), read_only=not is_building()))
    atexit.register(opened.close)
    return opened


def is_building() -> bool:
    return not any(map(SCons.Script.GetOption, ("no_exec", "question", "clean")))


def expect_work(env: Any) -> None:
    """Lets a worker's Python start while the SConscripts are still being read, unless only some targets are wanted."""
    from modelbuild.execution import processes

    with suppress(ModelError, OSError):  # a step will meet this, and report it
        if is_building() and not SCons.Script.COMMAND_LINE_TARGETS and not settings(env).python:
            processes.start_ahead(sys.executable, settings(env).jobs, _top())


def settings(env: Any) -> Settings:
    """Where steps run. Every build needs this much, to sign them."""
    return _settings(tuple(_text(env, name) for name in VARIABLES), SCons.Script.GetOption("num_jobs") or 1)


@cache
def _settings(texts: tuple[str, ...], jobs: int) -> Settings:
    given = Settings.from_variables(dict(zip(VARIABLES, texts, strict=True)).__getitem__)
    python = given.python
    if python.startswith("#"):
        python = str(_top() / python.lstrip("#/"))
    return given._replace(python=python, jobs=jobs)


def settings_with_caches(env: Any, *, cached: bool) -> Settings:
    if not (cached and SCons.CacheDir.cache_enabled):
        return settings(env)._replace(remote=None)
    with _ONE_JOB:  # this may make SCons' default environment, which two jobs cannot do at once
        folder = env.get_CacheDir().path
    return settings(env)._replace(cache_dir=folder and _top() / folder, cache_read_only=SCons.CacheDir.cache_readonly)


def _top() -> Path:
    return Path(SCons.Node.FS.get_default_fs().Top.get_abspath())


def _text(env: Any, name: str) -> str:
    value = env.get(name) or ""
    if isinstance(value, SCons.Node.FS.Base):
        return str(value.get_abspath())
    return str(env.subst(value) if isinstance(value, str) and "$" in value else value)
