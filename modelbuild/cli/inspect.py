"""`modelbuild inspect`: what an artifact or a source model holds and costs."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.check.summary import Summary
from modelbuild.cli import flags
from modelbuild.cli.building import carry_out, work_folder
from modelbuild.cli.reporting import add_json_flag, print_json, print_table, require_files
from modelbuild.plan import model
from modelbuild.plan.catalog import SOURCES
from modelbuild.runtime import detection
from modelbuild.runtime.detection import files_of
from modelbuild.runtime.manifest import manifest_path
from modelbuild.runtime.program import TensorInfo
from modelbuild.spec.options import Values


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
    summary = (may_be_artifact and _as_artifact(files[0], artifact_signature)) or _as_source(files, options)
    if arguments.json:
        print_json(summary.as_json())
    else:
        print(f"{files[0]}: {summary.description}")
        _print_tables(summary, layers=arguments.layers)


def _as_artifact(path: Path, signature: str | None) -> Summary | None:
    """Any ONNX file that runs as it is counts as one, unless its costs depend on sizes that it leaves open."""
    try:
        program = detection.load(path, signature)
    except ModelError:
        is_no_source = path.suffix in detection.MAIN_SUFFIXES and not any(
            path.suffix in s.suffixes for s in SOURCES.values()
        )
        if is_no_source or manifest_path(path).exists() or len(files_of(path)) > 1:
            raise
        return None
    summary = Summary.of(program, files_of(path))
    tensors = [*summary.inputs, *(tensor for operation in summary.operations for tensor in operation.outputs)]
    is_open = any(-1 in tensor.shape[1:] for tensor in tensors) and not manifest_path(path).exists()
    return None if is_open else summary


def _as_source(files: Sequence[Path], options: Values) -> Summary:
    from modelbuild.check.source_summary import summarize_source
    from modelbuild.graph.files import read_graph

    with work_folder() as work:
        source = model.Model(work / "model", [path.absolute() for path in files], options, work)
        carry_out(step for step in source.steps() if source.fused not in step.output_paths)
        return summarize_source(read_graph(source.graph), files)


def _print_tables(summary: Summary, *, layers: bool) -> None:
    ports = [("input", tensor) for tensor in summary.inputs] + [("output", tensor) for tensor in summary.outputs]
    ports += [port for fed, made in summary.memories for port in (("memory in", fed), ("memory out", made))]
    print_table(("tensor", "name", "type"), [(role, tensor.name, _types([tensor])) for role, tensor in ports])
    rows = []
    for operator, count in summary.operators.items():
        alike = [operation for operation in summary.operations if operation.type == operator]
        falling_back = sum(operation.falls_back for operation in alike)
        costs = sum(operation.macs for operation in alike), sum(operation.weight_bytes for operation in alike)
        rows.append((operator, count, *costs, f"{falling_back} on the CPU" if falling_back else ""))
    print_table(("operator", ">count", ">multiply-adds", ">weight bytes", ""), rows)
    if layers:
        print_table(
            ("layer", "operator", "result", ">multiply-adds", ">weight bytes"),
            [(op.name, op.type, _types(op.outputs), op.macs, op.weight_bytes) for op in summary.operations],
        )
    if estimate := summary.estimate:
        print_table(
            ("dearest layer", "operator", f">{estimate.unit}", ">share"),
            [(op.name, op.type, op.cost, f"{op.cost / estimate.cost:.0%}") for op in estimate.dearest],
        )
        print(f"\nan estimated {estimate.cost:,} {estimate.unit} a run")
    total = summary.costs
    print(f"\n{total.bytes:,} bytes, {total.macs:,} multiply-adds, {total.peak_memory:,} bytes of memory at the peak")


def _types(tensors: Iterable[TensorInfo]) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.shape)}".replace("-1", "N") for tensor in tensors)
