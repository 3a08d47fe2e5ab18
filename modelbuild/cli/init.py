"""`modelbuild init`: a first SConstruct. Each model is tried, so that the file works as it is written."""

import argparse
import sys
from collections import Counter
from contextlib import chdir
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError, UsageError, errors_in
from modelbuild.base.mentions import Language
from modelbuild.base.messages import displayable
from modelbuild.cli import flags, sconstruct
from modelbuild.cli.building import carry_out, work_folder
from modelbuild.cli.discovery import find_models
from modelbuild.cli.reporting import printable
from modelbuild.frontends import pytorch
from modelbuild.plan.catalog import SOURCES, TARGETS
from modelbuild.plan.pipeline import MODEL_OPTIONS, plan_artifact, steps_of, target_options
from modelbuild.spec.options import resolve
from modelbuild.spec.target import TargetSpec

_SCONSTRUCT_NAMES = ("SConstruct", "Sconstruct", "sconstruct", "SConstruct.py", "Sconstruct.py", "sconstruct.py")
_HEADER = '# Run `scons` to build these models into build/.\n\nenv = Environment(tools=["default", "modelbuild"])\n'


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="where the models are (default: here)")
    parser.add_argument("--to", choices=TARGETS, type=str.lower, default="netdef", help="the target (default: netdef)")


def main(arguments: argparse.Namespace) -> None:
    folder: Path = arguments.folder
    if not folder.is_dir():
        raise UsageError(f"{folder}: there is no such folder")
    if existing := [name for name in _SCONSTRUCT_NAMES if (folder / name).exists()]:
        raise UsageError(f"{folder / existing[0]} exists already, and is left as it is")
    with chdir(folder):
        models = list(find_models(Path()))
        if not models:
            formats = ", ".join(spec.title for spec in SOURCES.values())
            raise UsageError(f"{folder} holds no model, expected one of: {formats}.{pytorch.advice_by_name(Path())}")
        target = TARGETS[arguments.to]
        calls = [_entry(target, stem, sources) for stem, sources in zip(_stems(models), models, strict=True)]
    with (folder / "SConstruct").open("x", encoding="utf-8", newline="\n") as file:
        file.write("\n".join([_HEADER, *calls]))
    print(f"Wrote {folder / 'SConstruct'}. Run `scons` there.")


def _stems(models: list[list[Path]]) -> list[str]:
    """Each model's path less its suffix, which is kept only to tell two models apart."""
    paths = [sources[-1] for sources in models]
    uses = Counter(path.with_suffix("") for path in paths)
    return [
        path.with_suffix("").as_posix() if uses[path.with_suffix("")] == 1 else path.as_posix().replace(".", "_")
        for path in paths
    ]


def _entry(target: TargetSpec[Any], stem: str, sources: list[Path]) -> str:
    call = sconstruct.call(target.builder, f"build/{stem}", sources, {}) + "\n"
    print(f"Trying {sources[0]}", file=sys.stderr)
    try:
        with errors_in(Language.KEYWORDS):  # the SConstruct is where they are mended
            _try(target, sources)
    except ModelError as error:
        print(f"{displayable(str(error))}\nIts line in the SConstruct is commented out.", file=sys.stderr)
        return "".join(f"# {printable(line)}\n" for line in str(error).splitlines()) + f"# {call}"
    return call


def _try(target: TargetSpec[Any], sources: list[Path]) -> None:
    options = resolve({**MODEL_OPTIONS, **target_options(target)}, {}, flags.locate)
    with work_folder() as work:
        planned = plan_artifact(target, work / "out/model", [source.absolute() for source in sources], options, work)
        carry_out(steps_of(planned))
