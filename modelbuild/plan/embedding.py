"""From an artifact to a C header and a C file to link."""

from pathlib import Path

from modelbuild.plan.artifact import Artifact
from modelbuild.plan.kinds import BOOLEAN
from modelbuild.plan.options import Option, Table
from modelbuild.plan.step import Step, extended, stem_of

OPTIONS: Table = {"incbin": Option(BOOLEAN, "let the assembler read the files, instead of writing them out as C")}


def steps(target: Path, artifact: Artifact, *, compiled_in: Path | None) -> tuple[Step, Step]:
    """The header's step and the C file's. `compiled_in` is the compiler's folder, if its assembler is to read files."""
    stem = stem_of(target, ".h")
    header = Step("Embed", "embed_header", {"manifest": artifact.published.manifest}, {"header": extended(stem, ".h")})
    return header, data_step(extended(stem, "_data.c"), stem.name, artifact.published.files, compiled_in)


def data_step(code: Path, name: str, files: tuple[Path, ...], compiled_in: Path | None) -> Step:
    paths = None
    if compiled_in:
        paths = [
            (file.relative_to(compiled_in) if file.is_relative_to(compiled_in) else file).as_posix() for file in files
        ]
    return Step("Embed", "embed_data", {"files": files}, {"code": code}, {"name": name, "paths": paths})
