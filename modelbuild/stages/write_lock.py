"""Lock: tie what calibration measured to the source model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from modelbuild.graph.batches import bind_batch
from modelbuild.graph.files import read_graph
from modelbuild.quantize.lock import Listings, SourceGraph, source_digest
from modelbuild.quantize.statistics import Statistics


def run(
    *,
    sources: Sequence[Path],
    listings: Listings,
    graph: Path,
    fused: Path,
    statistics: Path,
    lock: Path,
    read_as: Mapping[str, Any],
) -> None:
    """`graph` is what the frontend made of `sources`, with the options in `read_as`."""
    source = SourceGraph(bind_batch(read_graph(graph)), source_digest(listings, read_as))
    lock.write_bytes(source.lock(Statistics.read(statistics), bind_batch(read_graph(fused))).text().encode())
