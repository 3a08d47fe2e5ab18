"""Lock: tie what calibration measured to the source model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelbuild.graph.batches import bind_batch
from modelbuild.graph.files import read_graph
from modelbuild.quantize.lock import Listings, SourceGraph, source_digest
from modelbuild.quantize.statistics import Statistics, Trial


def run(
    *,
    sources: Sequence[Path],
    listings: Listings,
    graph: Path,
    fused: Path,
    statistics: Path,
    lock: Path,
    read_as: Mapping[str, Any],
    trials: Sequence[Path] = (),
) -> None:
    """`graph` is what the frontend made of `sources`, with the options in `read_as`."""
    source = SourceGraph(bind_batch(read_graph(graph)), source_digest(listings, read_as))
    locked = source.lock(Statistics.read(statistics), bind_batch(read_graph(fused)))
    lines = sorted({line for path in trials for line in path.read_bytes().decode().splitlines()})
    lock.write_bytes(replace(locked, trials=list(map(Trial.parse, lines))).text().encode())
