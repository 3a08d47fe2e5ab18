"""Check: run an artifact's bytes, and fail unless they give the reference's outputs."""

from collections.abc import Sequence
from pathlib import Path

from modelbuild.check.comparison import compare
from modelbuild.check.expected import Expected
from modelbuild.check.metrics import Limits
from modelbuild.errors import ModelError
from modelbuild.targets.manifest import Manifest

_WAY_OUT = (
    "To find the first wrong layer, build it with check=False and run: modelbuild check --layers ARTIFACT SOURCE\n"
    "If the difference is one that you can accept, set its limit with check={...}."
)


def run(
    *, files: Sequence[Path], manifest: Path, expected: Path, graph: Path, report: Path, target: str, limits: Limits
) -> list[str]:
    """`graph` is the one that `expected` was made with. The report is written whatever the verdict."""
    verdict = compare(files[0], Manifest.read(manifest), Expected.read(expected), graph, limits)
    verdict.write(report)
    if not verdict.passed:
        heading = f"the {target} artifact {files[0].name} failed its check ({verdict.summary}):"
        raise ModelError("\n".join([heading, *(f"  {fault}" for fault in verdict.faults), _WAY_OUT]))
    return verdict.notes
