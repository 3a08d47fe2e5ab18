"""`modelbuild convert`: one artifact or one deployment file, by the same plan as a builder's."""

import argparse
import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from modelbuild.base.errors import UsageError
from modelbuild.base.messages import shown
from modelbuild.cli import flags
from modelbuild.cli.building import carry_out, work_folder
from modelbuild.cli.reporting import print_json
from modelbuild.console.announcement import Figures
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.plan import quantization
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.embedding import Toolchain
from modelbuild.plan.pipeline import MODEL_OPTIONS, plan_artifact, steps_of, target_options
from modelbuild.plan.step import Step
from modelbuild.spec.options import Option, Table


class _Conversion(NamedTuple):
    steps: list[Step]
    results: Sequence[Path]  # what an app loads or compiles, the first artifact's main file first
    folder: str  # that holds them, spelt as in -o
    downloads: Sequence[Path] = ()

    def spelt(self, path: Path) -> str:
        """Spells a path as the caller did, since build tools compare paths as text."""
        folder = Path(self.folder).absolute()
        if not path.is_relative_to(folder):
            return shown(path)
        return posixpath.join(self.folder, path.relative_to(folder).as_posix())


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE... --to TARGET -o STEM [options]\n       %(prog)s --config FILE -o FOLDER"
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="a model, or Caffe's two files")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--to", choices=TARGETS, type=str.lower, help="the target")
    what.add_argument("--config", type=Path, metavar="FILE", help="a MACE deployment file, to build all its models")
    parser.add_argument("-o", "--output", required=True, metavar="STEM", help="the artifact's path, less its suffix")
    parser.add_argument("--write-lock", action="store_true", help="calibrate and write --lock first")
    parser.add_argument("--cache-dir", type=Path, metavar="FOLDER", help="a cache, which SCons' CacheDir can share")
    parser.add_argument("--depfile", type=Path, metavar="FILE", help="write a Make rule that lists every file read")
    parser.add_argument("--json", action="store_true", help="print one JSON object that says what was written")
    flags.add(parser, "options of the model", MODEL_OPTIONS)
    flags.add(parser, "options of the targets", _options_of_any_target())


def main(arguments: argparse.Namespace) -> None:
    with work_folder() as work:
        planned = (_plan_deployment if arguments.config else _plan_artifact)(arguments, work)
        depfile = None
        if arguments.depfile:
            from modelbuild.cli.depfile import Depfile

            config = [arguments.config.absolute()] if arguments.config else []
            depfile = Depfile(arguments.depfile, planned.spelt(planned.results[0]), planned.steps, config)
        kept = set(filter(Path.exists, planned.downloads))
        steps = [step for step in planned.steps if step.volatile or kept.isdisjoint(step.output_paths)]
        notes = carry_out(steps, arguments.cache_dir, announce=True)
    if depfile:
        depfile.write()
    if arguments.json:
        print_json({**_written(planned, work), "notes": notes})
    else:
        print(*map(shown, planned.results), sep="\n")


def _written(planned: _Conversion, work: Path) -> dict[str, Any]:
    outputs = dict.fromkeys(path for step in planned.steps for path in step.output_paths)
    files = [path for path in outputs if not path.is_relative_to(work) and path not in planned.downloads]
    artifacts = [
        {"files": list(map(planned.spelt, product.files)), **Figures.of(product, DigestCache())._asdict()}
        for step in planned.steps
        if (product := step.product)
    ]
    return {"files": list(map(planned.spelt, dict.fromkeys([*planned.results, *files]))), "artifacts": artifacts}


def _plan_artifact(arguments: argparse.Namespace, work: Path) -> _Conversion:
    target = TARGETS[arguments.to]
    options = flags.options(arguments, {**MODEL_OPTIONS, **target_options(target)})
    if arguments.write_lock and not options["lock"]:
        raise UsageError("--write-lock needs --lock, to say which file")
    if not Path(arguments.output).name or arguments.output.endswith(("/", "\\")):
        raise UsageError(f"-o needs the artifact's name as well as its folder, as in {Path(arguments.output, 'model')}")
    planned = plan_artifact(target, Path(arguments.output).absolute(), flags.locate(arguments.sources), options, work)
    (model,) = planned.models.values()
    locking = quantization.locking_steps(model, planned.entry_points) if arguments.write_lock else []
    steps = [*model.steps(), *locking, *steps_of(planned)]
    return _Conversion(steps, planned.published.files, os.path.dirname(arguments.output))  # noqa: PTH120 (keeps ./)


def _plan_deployment(arguments: argparse.Namespace, work: Path) -> _Conversion:
    from modelbuild.plan.deployment.steps import Places, plan

    if arguments.sources or arguments.write_lock or flags.given(arguments):
        raise UsageError("with --config, the sources and options are those in the file")
    folder = Path(arguments.output).absolute()
    planned = plan(Places(arguments.config.absolute(), Path.cwd(), folder, work, folder / ".downloads"), Toolchain())
    return _Conversion(planned.steps, planned.files + planned.code, arguments.output, planned.downloads)


def _options_of_any_target() -> Table:
    """For the help text. Targets that share an option's name may differ in its values."""
    owners: dict[str, dict[str, Option]] = {}
    for target in TARGETS.values():
        for name, option in target_options(target).items():
            owners.setdefault(name, {})[target.name] = option
    return {name: _merged(by_target) for name, by_target in owners.items()}


def _merged(by_target: dict[str, Option]) -> Option:
    first, *others = by_target.values()
    if all(option == first for option in others):
        owners = "" if len(by_target) == len(TARGETS) else f"{', '.join(by_target)}: "
        return replace(first, help=owners + first.help)
    is_one_kind = all(option.kind is first.kind for option in others)
    helps = (
        f"{name}: {option.help} {'' if is_one_kind else option.kind.metavar}" for name, option in by_target.items()
    )
    each = "; ".join(map(str.strip, helps))
    return replace(first, help=each) if is_one_kind else Option(replace(first.kind, metavar="VALUE"), each)
