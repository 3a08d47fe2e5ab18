"""`modelbuild inspect`: what an artifact or a source model holds and costs."""

import argparse
from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.check.summary import Summary
from modelbuild.cli import flags
from modelbuild.cli.cost_tables import print_operators, types
from modelbuild.cli.reporting import add_json_flag, print_json, print_table, require_files
from modelbuild.formats.protobuf import wire
from modelbuild.plan import model
from modelbuild.plan.catalog import SOURCES, TARGETS, format_of
from modelbuild.runtime import detection
from modelbuild.runtime.detection import files_of
from modelbuild.runtime.manifest import manifest_path
from modelbuild.runtime.program import Program
from modelbuild.runtime.running import loader_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="an artifact, a model or Caffe's two files")
    parser.add_argument("--layers", action="store_true", help="list every operator in running order")
    add_json_flag(parser)
    flags.add(parser, "options of a source model", model.OPTIONS)


def main(arguments: argparse.Namespace) -> None:
    files, options = arguments.files, flags.options(arguments, model.OPTIONS)
    require_files(*files)
    artifact_signature = options["signature"] if files[0].is_file() and manifest_path(files[0]).exists() else None
    reads_source = any(value for name, value in options.items() if not (name == "signature" and artifact_signature))
    may_be_artifact = files[0].is_file() and files_of(files[0])[: len(files)] == files and not reads_source
    if not (program := may_be_artifact and _as_artifact(files[0], artifact_signature)):
        from modelbuild.cli.inspect_source import show_source

        show_source(files, options, as_json=arguments.json, layers=arguments.layers)
    elif arguments.json:
        print_json(Summary.of(program, files_of(files[0])).as_json())
    else:
        print(f"{files[0]}: {program.description}")
        _print_artifact(Summary.of(program, files_of(files[0])), layers=arguments.layers)


def _as_artifact(path: Path, signature: str | None) -> Program | None:
    """A file that could be either is an artifact only if its manifest lies beside it."""
    if manifest_path(path).exists() or len(files_of(path)) > 1:
        return detection.load(path, signature)
    if (source := SOURCES.get(format_of(path) or "")) and source.written_by:
        narrower = (name for name, target in TARGETS.items() if target.narrows == source.written_by)
        if not any(loader_of(name).recognizes(wire.mapped(path)) for name in narrower):
            return None
    try:
        return detection.load(path)
    except ModelError:
        if path.suffix in detection.MAIN_SUFFIXES and not any(path.suffix in s.suffixes for s in SOURCES.values()):
            raise
        return None


def _print_artifact(summary: Summary, *, layers: bool) -> None:
    ports = [("input", tensor) for tensor in summary.inputs] + [("output", tensor) for tensor in summary.outputs]
    ports += [port for fed, made in summary.memories for port in (("memory in", fed), ("memory out", made))]
    print_table(("tensor", "name", "type"), [(role, tensor.name, types([tensor])) for role, tensor in ports])
    print_operators(summary.operations, layers=layers)
    if estimate := summary.estimate:
        print_table(
            ("dearest layer", "operator", f">{estimate.unit}", ">share"),
            [(op.name, op.type, op.cost, f"{op.cost / estimate.cost:.0%}") for op in estimate.dearest],
        )
        print(f"\nan estimated {estimate.cost:,} {estimate.unit} a run")
    total = summary.costs
    print(f"\n{total.bytes:,} bytes, {total.macs:,} multiply-adds, {total.peak_memory:,} bytes of memory at the peak")
