"""The Fuse step: a frontend's graph, folded and fused."""

from pathlib import Path

from modelbuild.fusion.passes import fuse
from modelbuild.graph.files import read_graph, write_graph


def run(*, graph: Path, fused: Path) -> None:
    write_graph(fuse(read_graph(graph)), fused)
