"""Time: a report's page again, with the time that each artifact and source takes on this machine."""

from collections.abc import Sequence
from pathlib import Path

from modelbuild.base.progress import track
from modelbuild.check.expected import Expected
from modelbuild.check.report import timing
from modelbuild.check.report.comparison import read_comparisons
from modelbuild.check.report.page import render
from modelbuild.runtime.manifest import Manifest


def run(
    *,
    surveys: Sequence[Path],
    artifacts: Sequence[Path],
    manifests: Sequence[Path],
    sources: Sequence[Path],
    expected: Sequence[Path],
    page: Path,
    title: str,
    names: Sequence[str],
    models: Sequence[str],
    targets: Sequence[str],
    entry_points: Sequence[str | None],
    signatures: Sequence[str | None],
) -> list[str]:
    """Every list but `targets` has an entry for each survey. `entry_points` are the artifacts' signatures."""
    times = timing.Times(timing.occasion())
    for n, name in enumerate(track(names, "timing", "artifacts")):
        call = next(Expected.read(expected[n]).calls())
        if models[n] not in times.sources:
            times.sources[models[n]] = timing.time_source(sources[n], signatures[n], call, targets)
        manifest = Manifest.read(manifests[n], entry_points[n])
        times.artifacts[name] = timing.time_artifact(artifacts[n], manifest, call.feeds)
    page.write_bytes(render(title, read_comparisons(surveys, names, models), times))
    return ["the machine was busy, so the times that the page marks are too long."] if times.was_busy else []
