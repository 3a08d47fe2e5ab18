"""How two artifacts differ: in interface, operators, size and numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from modelbuild.base.arrays import Shape
from modelbuild.base.frozen import frozen
from modelbuild.check.interface import ArtifactInterface
from modelbuild.check.metrics import Metrics, Tally
from modelbuild.check.summary import Summary
from modelbuild.graph.shapes import at_batch, shown
from modelbuild.runtime.detection import files_of, same_bytes
from modelbuild.runtime.manifest import Manifest, Port, manifest_path

T = TypeVar("T")

_RANDOM_SAMPLES = 2


class Change(NamedTuple, Generic[T]):
    old: T
    new: T


@frozen
class _Comparison:
    samples: int = 0
    numbers: dict[str, Metrics] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


@frozen
class Difference:
    """`interface` and `operators` hold only what differs."""

    identical: bool  # byte for byte
    description: Change[str]
    interface: dict[str, Change[str | None]]
    buffer_changes: dict[str, list[str]]  # for each tensor of `interface` that both have, what differs for an app
    operators: dict[str, Change[int]]
    costs: dict[str, Change[int]]
    raw: bool  # whether tensors were matched by the artifacts' own names and layouts, for lack of a manifest
    samples: int  # how many both were run on
    numbers: dict[str, Metrics]  # of each output that both have in one shape, with the old as the reference
    skipped: dict[str, str]  # the outputs whose shapes differ, on all samples or on some, and how
    not_compared: str | None = None  # why there are no numbers


def difference(paths: Change[Path], samples: Sequence[Path], signature: str | None = None) -> Difference:
    """Compares the signature of this name, or else the first. An artifact that has no signatures is taken whole."""
    raw = not all(manifest_path(path).exists() for path in paths)
    named = [not raw and bool(Manifest.read(manifest_path(path)).signature) for path in paths]
    signatures = [signature if has_names or not any(named) else None for has_names in named]
    old, new = sides = [
        ArtifactInterface(path, raw=raw, signature=chosen) for path, chosen in zip(paths, signatures, strict=True)
    ]
    summaries = [Summary.of(side.program, files_of(path)) for side, path in zip(sides, paths, strict=True)]
    costs = [asdict(summary.costs) for summary in summaries]
    takes_the_same = _fed_shapes(old) == _fed_shapes(new)
    compared = _compare(old, new, samples) if takes_the_same else _Comparison()
    interface = _changes(_ports(old), _ports(new), None)
    before, after = _mapped(old), _mapped(new)
    obstacle = "no output has the same name and shape in both" if takes_the_same else "their inputs differ"
    return Difference(
        identical=same_bytes(*paths),
        description=Change(*(summary.description for summary in summaries)),
        interface=interface,
        buffer_changes={
            key: list(_buffer_changes(before[key], after[key])) for key in interface if key in before and key in after
        },
        operators=_changes(summaries[0].operators, summaries[1].operators, 0),
        costs={name: Change(costs[0][name], costs[1][name]) for name in costs[0]},
        raw=raw,
        samples=compared.samples,
        numbers=compared.numbers,
        skipped=compared.skipped,
        not_compared=None if compared.numbers else obstacle,
    )


def _changes(old: dict[str, T], new: dict[str, T], absent: T) -> dict[str, Change[T]]:
    pairs = {key: Change(old.get(key, absent), new.get(key, absent)) for key in old | new}
    return {key: pair for key, pair in pairs.items() if pair.old != pair.new}


def _ports(side: ArtifactInterface) -> dict[str, str | None]:
    """Returns all that an application must know of the artifact, in words."""
    facts: dict[str, str | None] = {f"state {fed}": f"from {made}" for fed, made in side.state.items()}
    if not side.manifest:
        roles = {"input": side.inputs, "output": side.outputs}
        return {f"{role} {t.name}": f"{t.dtype}{shown(t.shape)}" for role in roles for t in roles[role]} | facts
    facts |= {f"preprocess {key}": str(value) for key, value in (side.manifest.preprocess or {}).items()}
    return {key: _described(port) for key, port in _mapped(side).items()} | facts


def _mapped(side: ArtifactInterface) -> dict[str, Port]:
    ports = {"input": side.manifest.inputs, "output": side.manifest.outputs} if side.manifest else {}
    return {f"{role} {port.name}": port for role in ports for port in ports[role]}


def _buffer_changes(old: Port, new: Port) -> Iterator[str]:
    """Axes of size 1 move no element, so two shapes that differ only in those describe the same buffer."""
    if old.artifact_name != new.artifact_name:
        yield "name"
    if old.artifact_dtype != new.artifact_dtype:
        yield "type"
    if at_batch(old.shape, 1) != at_batch(new.shape, 1):
        yield "size"
    elif _axis_order(old) != _axis_order(new):
        yield "layout"
    if old.valid != new.valid:
        yield "padding"


def _axis_order(port: Port) -> list[int]:
    return [axis for axis in port.perm if abs(port.shape[axis]) != 1]


def _described(port: Port) -> str:
    source, held = f"{port.dtype}{shown(port.shape)}", f"{port.artifact_dtype}{shown(port.artifact_shape)}"
    name = f" {port.artifact_name!r}" * (port.artifact_name != port.name)
    order = f", axes {list(port.perm)}" * (list(port.perm) != sorted(port.perm))
    counted = f", axis {port.valid.axis} counted by {port.valid.artifact_name!r}" if port.valid else ""
    return (source if held == source and not name and not order else f"{source} as{name} {held}{order}") + counted


def _fed_shapes(side: ArtifactInterface) -> dict[str, tuple[int, ...]]:
    return {tensor.name: at_batch(tensor.shape, 1) for tensor in side.inputs}


def _compare(old: ArtifactInterface, new: ArtifactInterface, paths: Sequence[Path]) -> _Comparison:
    tallies: dict[str, Tally] = {}
    misfits: dict[str, list[Change[Shape]]] = {}
    fed = min(old, new, key=lambda side: len(side.state))  # samples leave state out, which the other may need
    count = 0
    for sample in fed.samples(paths, random_count=_RANDOM_SAMPLES):
        count += 1
        before, after = old.step(sample), new.step(sample)
        for name in (name for name in before if name in after):
            wanted, got = before[name], after[name]
            if got.squeeze().shape == wanted.squeeze().shape:
                tallies.setdefault(name, Tally(name)).add(got.reshape(wanted.shape), wanted)
            else:
                misfits.setdefault(name, []).append(Change(wanted.shape, got.shape))
    skipped = {
        name: f"shapes differ on {len(shapes)} of {count} runs, such as {' and '.join(map(shown, shapes[0]))}"
        for name, shapes in misfits.items()
    }
    return _Comparison(count, {name: tally.metrics() for name, tally in tallies.items()}, skipped)
