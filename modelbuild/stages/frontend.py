"""Frontend: a source model to the core graph."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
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
    with _custom(readers) as custom:
        write_graph(translate(open_model(sources, custom), request), graph)


def _custom(paths: Sequence[Path]) -> AbstractContextManager[Readers]:
    if not paths:
        return nullcontext(Readers())
    from modelbuild.frontends.custom_readers import load_readers

    return load_readers(paths)
