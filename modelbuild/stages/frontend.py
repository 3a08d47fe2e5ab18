"""Frontend: a source model to the core graph."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from modelbuild.frontends.opening import open_model
from modelbuild.frontends.request import Request
from modelbuild.frontends.table import Readers
from modelbuild.frontends.translation import translate
from modelbuild.graph.files import write_graph
from modelbuild.spec.source import source_spec


def run(
    *,
    sources: Sequence[Path],
    graph: Path,
    frontend: str | None,
    custom: Readers | None = None,
    signature: str | None = None,
    **options: Any,
) -> None:
    """`options` are the fields of `Request`; None leaves one at its default."""
    request = Request(**{name: value for name, value in options.items() if value is not None})
    translated = translate(open_model(frontend, sources, custom or Readers(), signature), request)
    assert frontend  # or the model could not have been opened
    translated.metadata.frontend, translated.metadata.channels_last = frontend, source_spec(frontend).channels_last
    write_graph(translated, graph, runnable=False)
