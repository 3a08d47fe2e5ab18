"""From an artifact to a C header and a C file to link."""

from dataclasses import asdict
from pathlib import Path

from modelbuild.base.frozen import frozen
from modelbuild.plan.artifact import Artifact
from modelbuild.plan.artifact_paths import PARTS
from modelbuild.plan.markers import GENERATED_TEXT, marked
from modelbuild.plan.step import Step, extended, publish, stem_of
from modelbuild.spec.kinds import BOOLEAN
from modelbuild.spec.options import Option, Table

OPTIONS: Table = {"incbin": Option(BOOLEAN, "let the assembler read the files, instead of writing them out as C")}


@frozen
class Toolchain:
    """What the C file must suit. The defaults suit any compiler."""

    incbin: bool | None = False  # whether the assembler reads the files; None leaves that to their size
    hidden: bool = False  # whether the compiler is given -fvisibility=hidden


def header_step(target: Path, artifact: Artifact) -> Step:
    header = extended(stem_of(target, ".h"), ".h")
    markers = marked(GENERATED_TEXT, header)
    return Step("Embed", "embed_header", {"manifest": artifact.published.manifest}, {"header": header}, markers=markers)


def artifact_data_steps(target: Path, artifact: Artifact, toolchain: Toolchain) -> list[Step]:
    stem = stem_of(target, ".h")
    return data_steps(extended(stem, "_data.c"), stem.name, artifact.published.files, toolchain)


def data_steps(code: Path, name: str, files: tuple[Path, ...], toolchain: Toolchain) -> list[Step]:
    """Returns the steps that write the C file, which is the last step's output.

    The assembler finds copies of the files by the C file's own path, so that no folder's name is written into it.
    """
    copying = []
    if toolchain.incbin is not False:
        copies = {file: extended(code, f".{part}") for file, part in zip(files, PARTS, strict=False)}
        copying, files = [publish(copies, markers={})], tuple(copies.values())
    options, markers = {"name": name, **asdict(toolchain)}, marked(GENERATED_TEXT, code)
    return [*copying, Step("Embed", "embed_data", {"files": files}, {"code": code}, options, markers=markers)]
