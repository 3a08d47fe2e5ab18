"""From artifacts to a release archive."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from modelbuild.base.errors import UsageError
from modelbuild.base.mentions import LOCKING, mention
from modelbuild.plan import command
from modelbuild.plan.artifact import Artifact, EntryPoint
from modelbuild.plan.artifact_paths import ArtifactPaths
from modelbuild.plan.markers import RELEASE, marked
from modelbuild.plan.model import Model
from modelbuild.plan.names import portable_names
from modelbuild.plan.pipeline import MODEL_OPTIONS
from modelbuild.plan.step import Step, extended, stem_of
from modelbuild.spec.kinds import PATH, PATHS

# Beside the model, these files decide an artifact's bytes. Samples do not: the lock stands for them.
_DECIDING_FILES = ("readers", "lock", "ranges")


def step(target: Path, artifacts: Sequence[Artifact], top: Path) -> Step:
    if not artifacts:
        raise UsageError("there is no artifact to release")
    shipped = [file for artifact in artifacts for file in _shipped(artifact.published)]
    names = dict(zip(shipped, portable_names(shipped, top), strict=True))
    ordered = sorted(artifacts, key=lambda artifact: names[artifact.published.files[0]])
    archive = extended(stem_of(target, ".zip"), ".zip")
    files = tuple(file for artifact in ordered for file in _shipped(artifact.published))
    entries = [entry for artifact in ordered for entry in artifact.entry_points]
    for entry in entries:
        _require_releasable(entry)
    sources = tuple(dict.fromkeys(path for entry in entries for path in _sources(entry)))
    return Step(
        "Release",
        "release",
        {
            "files": files,
            "checked": tuple(file for artifact in ordered for file in _shipped(artifact.staged)),
            "reports": tuple(entry.report for entry in entries if entry.artifact.options["check"] is not False),
            "sources": sources,
        },
        {"archive": archive},
        {
            "names": [names[file] for file in files],
            "artifacts": {names[artifact.published.files[0]]: _described(artifact, sources) for artifact in ordered},
        },
        models=sources,
        listed=sources,
        markers=marked(RELEASE, archive),
        may_lack=tuple(lock for entry in entries if entry.qdq and (lock := entry.model.options["lock"])),
    )


def _require_releasable(entry: EntryPoint) -> None:
    name, options = entry.artifact.published.files[0].name, entry.model.options
    if entry.qdq and options["calibration"] and not options["lock"]:
        raise UsageError(
            f"{name} is calibrated without a lock, so its bytes vary with the CPU. "
            f"Give its model a {mention('lock')}, and run {LOCKING}."
        )


def _shipped(paths: ArtifactPaths) -> tuple[Path, ...]:
    return (*paths.files, paths.manifest)


def _sources(entry: EntryPoint) -> list[Path]:
    paths = list(entry.model.sources)
    for name in _DECIDING_FILES if entry.qdq else ("readers",):
        given = entry.model.options[name] or ()
        paths += given if isinstance(given, tuple) else [given]
    return paths


def _described(artifact: Artifact, sources: Sequence[Path]) -> dict[str, Any]:
    models = {signature: _model_options(model) for signature, model in artifact.models.items()}
    runner = artifact.options["runner"]
    options = {"signatures": models} if artifact.has_signatures else models[None]
    options |= {**artifact.options, "runner": runner and command.describe(runner)}
    paths = dict.fromkeys(path for entry in artifact.entry_points for path in _sources(entry))
    return {
        "target": artifact.target.name,
        "options": {name: value for name, value in sorted(options.items()) if value is not None},
        "sources": [sources.index(path) for path in paths],
    }


def _model_options(model: Model) -> dict[str, Any]:
    """Leaves out paths, which would name this machine's folders."""
    given = {name: value for name, value in sorted(model.options.items()) if value is not None}
    return {name: value for name, value in given.items() if MODEL_OPTIONS[name].kind not in (PATH, PATHS)}
