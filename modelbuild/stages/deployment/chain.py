"""NetDef: several checked nets, or one with a name or aliases of its own, as one MACE model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import ModelError, listing
from modelbuild.check.verdict import Verdict
from modelbuild.formats.mace import format as netdef
from modelbuild.formats.protobuf import wire
from modelbuild.runtime import running
from modelbuild.runtime.manifest import Manifest, Port
from modelbuild.spec.target import target_spec

_ALIGNMENT = 64


def run(
    *,
    graphs: Sequence[Path],
    weights: Sequence[Path],
    manifests: Sequence[Path],
    reports: Sequence[Path],
    files: Sequence[Path],
    manifest: Path,
    report: Path,
    nets: Sequence[Mapping[str, Any]],
    inputs: Sequence[str],
    outputs: Sequence[str],
    targets: Sequence[str],
) -> None:
    """Each of `nets` has a name, and the alias of each of its inputs and outputs. Equal aliases are joined."""
    parts = [Manifest.read(path) for path in manifests]
    links = _links(nets, parts)
    whole = replace(
        parts[0],
        inputs=_outer("input", [port for part in parts for port in part.inputs if port.name not in links], inputs),
        outputs=_outer(
            "output", [port for part in parts for port in part.outputs if port.name not in links.values()], outputs
        ),
    )
    model = netdef.MultiNetDef(
        input_tensor=[port.artifact_name for port in whole.inputs],
        output_tensor=[port.artifact_name for port in whole.outputs],
    )
    readers = {written: read for read, written in links.items()}
    with files[1].open("wb") as joined:
        for order, (graph, data, described) in enumerate(zip(graphs, weights, nets, strict=True)):
            (net,) = netdef.read(wire.mapped(graph)).nets
            joined.write(bytes(-joined.tell() % _ALIGNMENT))
            net.name, net.infer_order, net.data_offset = described["name"], order, joined.tell() if net.tensors else 0
            joined.write(wire.mapped(data))
            for info in net.input_info:
                info.alias = described["inputs"][info.name]
            for info in net.output_info:  # MACE looks for an input's name, not its alias, among the outputs' aliases
                info.alias = readers.get(info.name, described["outputs"][info.name])
            model.net_def.append(net)
    files[0].write_bytes(model.SerializeToString())
    _require_same_numbers(files[0], whole, dict(zip(graphs, targets, strict=True)), links)
    manifest.write_bytes(whole.text().encode())
    verdicts = [Verdict.read(path) for path in reports]
    findings = {name: finding for verdict in verdicts for name, finding in verdict.outputs.items()}
    weak = list(dict.fromkeys(reason for verdict in verdicts for reason in verdict.weak))
    replace(verdicts[0], outputs=findings, weak=weak).write(report)


def _links(nets: Sequence[Mapping[str, Any]], parts: Sequence[Manifest]) -> dict[str, str]:
    """Each input that an earlier net feeds, and that net's output."""
    written: dict[str, Port] = {}
    links: dict[str, str] = {}
    for net, part in zip(nets, parts, strict=True):
        for port in part.inputs:
            if source := written.get(net["inputs"][port.name]):
                if _form(source) != _form(port):
                    raise ModelError(
                        f"{source.name!r} is {_form(source)}, and cannot feed {port.name!r} of {_form(port)}"
                    )
                if (
                    links.setdefault(port.name, source.name) != source.name
                    or list(links.values()).count(source.name) > 1
                ):
                    raise ModelError(f"MACE can join {source.name!r} only to inputs of one name")
        written |= {net["outputs"][port.name]: port for port in part.outputs}
    return links


def _form(port: Port) -> str:
    return f"{port.artifact_dtype}{list(port.artifact_shape)}"


def _outer(side: str, unlinked: Sequence[Port], named: Sequence[str]) -> list[Port]:
    """The tensors that the app exchanges with the model: those that the file names, or else all that are loose."""
    ports = {port.name: port for port in unlinked}
    if len(ports) < len(unlinked):
        raise ModelError(f"two subgraphs have an {side} of one name, and MACE would serve only one of them")
    if named and not (set(named) == set(ports) or (side == "output" and set(named) <= set(ports))):
        raise ModelError(f"{side}_tensors has {listing(named)}, but the subgraphs leave {listing(ports)} to the app")
    return [ports[name] for name in named or ports]


def _require_same_numbers(chained: Path, whole: Manifest, graphs: Mapping[Path, str], links: Mapping[str, str]) -> None:
    """Each net has passed its check. The written bytes must compute just what they do, one after the other."""
    random = np.random.default_rng(0)
    feeds = {
        port.artifact_name: random.random(port.artifact_shape).astype(port.artifact_dtype) for port in whole.inputs
    }
    known: Arrays = dict(feeds)
    for program in starmap(running.load, graphs.items()):
        known |= program.run({tensor.name: known[links.get(tensor.name, tensor.name)] for tensor in program.inputs})
    narrowest = max(graphs.values(), key=lambda target: bool(target_spec(target).narrows))
    for name, result in running.load(chained, narrowest).run(feeds).items():
        if not np.array_equal(result, known[name], equal_nan=True):
            raise ModelError(f"output {name!r} changes when the subgraphs are chained")
