"""The step that some source formats need before their frontend, such as Freeze."""

from importlib import import_module
from pathlib import Path


def run(*, source: Path, prepared: Path, frontend: str, signature: str | None = None) -> None:
    import_module(f"modelbuild.frontends.{frontend}.preparation").prepare(source, prepared, signature)
