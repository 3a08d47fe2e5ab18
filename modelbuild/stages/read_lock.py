"""Lock: check that a lock fits the model, and turn it into statistics for today's fused graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError, listing
from modelbuild.base.mentions import LOCKING, mention
from modelbuild.fusion.passes import fuse_as_lock_format_1
from modelbuild.graph import Graph, Value
from modelbuild.graph.batches import bind_batch
from modelbuild.graph.files import read_graph
from modelbuild.quantize.calibration import calibrate
from modelbuild.quantize.lock import Listings, SourceGraph, by_fingerprint, confirmed, source_digest
from modelbuild.quantize.samples import Samples
from modelbuild.quantize.statistics import RELOCK, Measurement, Statistics, measured_values


def run(
    *,
    lock: Path,
    sources: Sequence[Path],
    listings: Listings,
    graph: Path,
    fused: Path,
    statistics: Path,
    read_as: Mapping[str, Any],
    calibration: Sequence[Path] = (),
    preprocess: Mapping[str, Any] | None = None,
    method: str | float | None = None,
) -> list[str]:
    """The last three are what the lock must have been measured with, where the build declares them."""
    stored, today = Statistics.read(lock), bind_batch(read_graph(fused))
    source = SourceGraph(bind_batch(read_graph(graph)), source_digest(listings, read_as))
    samples = Samples(calibration, today, preprocess) if calibration else None
    _check_settings(stored, lock, samples, preprocess, method)

    found, fits = source.measurements(stored, today), source.is_locked_by(stored)
    if stored.format == 1 and _missing(found, today):
        migrated = _from_format_1(stored, graph, source, today, samples)
        found, fits = (migrated, True) if migrated else (found, False)
    missing = _missing(found, today)
    if missing and not fits:
        raise ModelError(f"the lock {lock} no longer fits the model, from {missing[0]!r} on. {RELOCK}")
    if damaged := [value.label for value, measurement in found.items() if not measurement.fits(value)]:
        raise ModelError(f"the lock {lock} is damaged: {damaged[0]!r} has the wrong channels. {RELOCK}")
    keyed = Statistics.keyed(today, found, {"samples": stored.samples})
    statistics.write_bytes(replace(keyed, trials=stored.trials).text().encode())
    estimated = f"the release that wrote the lock did not measure {listing(missing)}, so those ranges are estimates."
    return [f"{estimated} {LOCKING} measures them."] if missing else []


def _check_settings(
    stored: Statistics, lock: Path, samples: Samples | None, preprocess: Mapping[str, Any] | None, method: object
) -> None:
    declared: dict[str, tuple[str, object]] = {"method": (mention("calibration_method"), method)} if method else {}
    if samples or preprocess:
        declared["preprocess"] = (mention("preprocess"), preprocess)
    if samples:
        declared["digest"] = ("calibration samples", samples.digest())
    for key, (what, setting) in declared.items():
        if stored.settings.get(key) != setting:
            raise ModelError(f"the lock {lock} no longer fits the model's {what}. {RELOCK}")


def _from_format_1(
    stored: Statistics, graph: Path, source: SourceGraph, today: Graph, samples: Samples | None
) -> dict[Value, Measurement]:
    """Format 1 knows only the fused graph of its day. So that graph is made again, or the samples bear the lock out."""
    then = bind_batch(fuse_as_lock_format_1(read_graph(graph)))
    if not _missing(by_fingerprint(stored, then), then):
        return source.measurements(source.lock(stored, then), today)
    return confirmed(stored, calibrate(today, samples, "minmax") if samples else {})


def _missing(found: Mapping[Value, Measurement], graph: Graph) -> list[str]:
    return [value.label for value in measured_values(graph) if value not in found]
