"""Check, for a target with a wider precision: after a failure, it tries that one and says if it passes.

It is a stage of its own so that no other check is signed against the quantizer and an emitter.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from modelbuild.base.errors import ModelError
from modelbuild.base.mentions import mention
from modelbuild.stages import check, emit, quantize

preload = check.preload


def run(
    *,
    fused: Path,
    quantizing: Mapping[str, Any],
    emitting: Mapping[str, Any],
    statistics: Path | None = None,
    ranges: Path | None = None,
    calibration: Sequence[Path] = (),
    **checking: Any,
) -> list[str]:
    """`quantizing` and `emitting` are the options that those steps have at the wider precision."""
    try:
        return check.run(**checking)
    except ModelError as error:
        failure = error
    with TemporaryDirectory(prefix="modelbuild-", ignore_cleanup_errors=True) as folder:
        moved = {name: Path(folder, checking[name].name) for name in ("qdq", "manifest", "layers", "report")}
        qdq, files = moved["qdq"], [Path(folder, file.name) for file in checking["files"]]
        checking.update(moved, files=files)
        try:
            quantize.run(
                fused=fused, statistics=statistics, ranges=ranges, calibration=calibration, qdq=qdq, **quantizing
            )
            emit.run(graphs=[qdq], files=files, manifest=moved["manifest"], layers=[moved["layers"]], **emitting)
            check.run(**checking)
        except ModelError:
            raise failure from None
    wider = mention("precision", emitting["options"]["precision"])
    raise ModelError(f"{failure}\nThe same check passes with {wider}.")
