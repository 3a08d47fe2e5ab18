"""The session of this SCons process, and the settings that an environment and SCons' flags amount to."""

import atexit
import os
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import SCons.CacheDir
import SCons.Defaults
import SCons.Node.FS
import SCons.SConsign
import SCons.Script

from modelbuild.base.errors import ModelError
from modelbuild.execution.settings import Settings

if TYPE_CHECKING:
    from modelbuild.execution.session import BuildSession

_DIGEST_CACHE_NAME = ".modelbuild.digests"


@cache
def session() -> "BuildSession":
    """First called once the SConscripts are read, when the place of SCons' signature file is final."""
    from modelbuild.execution.digest_cache import DigestCache
    from modelbuild.execution.session import BuildSession

    opened = BuildSession(DigestCache(_digest_store(), read_only=not is_building()))
    atexit.register(opened.close)
    return opened


def is_building() -> bool:
    return not any(map(SCons.Script.GetOption, ("no_exec", "question", "clean")))


def is_clean_build(env: Any) -> bool:
    """Guesses, before any model is declared, whether nothing has been built.

    A project that has digests but no such folder is taken to set `$MODELBUILD_DIR` later.
    """
    folder = _top() / _text(env, "MODELBUILD_DIR").removeprefix("#/").removeprefix("#")
    if not os.path.isdir(folder):  # noqa: PTH112 - which does not raise for a bad name
        return not _digest_store().exists()
    return not any(files for _, _, files in os.walk(folder))


def expect_work(env: Any) -> None:
    """Lets a worker's Python start while the SConscripts are still being read, unless only some targets are wanted."""
    from modelbuild.execution import processes

    with suppress(ModelError, OSError):  # a step will meet this, and report it
        if is_building() and not SCons.Script.COMMAND_LINE_TARGETS and not python(env):
            processes.start_ahead(sys.executable, settings(env).jobs, _top())


def python(env: Any) -> str:
    """The interpreter that runs the steps, or nothing for this one. No other setting is needed to sign them."""
    given = _text(env, "MODELBUILD_PYTHON").strip()
    return str(_top() / given.lstrip("#/")) if given.startswith("#") else given


def settings(env: Any) -> Settings:
    """Where steps run."""
    given = Settings.from_variables(partial(_text, env))
    return replace(given, python=python(env), jobs=SCons.Script.GetOption("num_jobs") or 1)


def settings_with_caches(env: Any, *, cached: bool) -> Settings:
    if not (cached and SCons.CacheDir.cache_enabled):
        return replace(settings(env), remote=None)
    return replace(settings(env), cache_dir=_cache_folder(env), cache_read_only=SCons.CacheDir.cache_readonly)


def _cache_folder(env: Any) -> Path | None:
    """The folder of `CacheDir`. To learn that there is none, SCons would make its default environment."""
    if not any(getattr(each, "_CacheDir_path", None) for each in (env, SCons.Defaults._default_env)):
        return None
    folder = env.get_CacheDir().path
    return _top() / folder if folder else None


def _digest_store() -> Path:
    return (_top() / (SCons.SConsign.DB_Name or ".sconsign")).with_name(_DIGEST_CACHE_NAME)


def _top() -> Path:
    return Path(SCons.Node.FS.get_default_fs().Top.get_abspath())


def _text(env: Any, name: str) -> str:
    value = env.get(name) or ""
    if isinstance(value, SCons.Node.FS.Base):
        return str(value.get_abspath())
    return str(env.subst(value) if isinstance(value, str) and "$" in value else value)
