"""Frontend: a source model to the core graph."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from modelbuild.frontends.formats import open_model
from modelbuild.frontends.request import Request
from modelbuild.frontends.table import Readers
from modelbuild.frontends.translation import translate
from modelbuild.graph.files import write_graph


def run(*, sources: Sequence[Path], graph: Path, readers: Sequence[Path] = (), **options: Any) -> None:
    """`options` are the fields of `Request`; None leaves one at its default."""
    request = Request(**{name: value for name, value in options.items() if value is not None})
    write_graph(translate(open_model(sources, _custom(readers)), request), graph)


def _custom(paths: Sequence[Path]) -> Readers:
    if not paths:
        return Readers()
    from modelbuild.frontends.custom_readers import load_readers

    return load_readers(paths)
