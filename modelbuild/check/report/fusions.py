"""Which of the source's operators each of an artifact's stands for."""

from collections import Counter
from collections.abc import Mapping, Sequence

from modelbuild.check.layers import only_converts
from modelbuild.graph import Graph, Source
from modelbuild.runtime.program import Operation


def fusions(fused: Graph, operations: Sequence[Operation], layers: Mapping[str, str]) -> Counter[tuple[str, str]]:
    """Counts how often several source operators became fewer, by the Fuse step or the target, keyed by both names.

    `layers` gives the source's name for some of the artifact's tensors. They divide both graphs into equal stretches.
    """
    ends = set(layers.values())
    ours = _stretches([([v.label for v in n.operands], [v.label for v in n.results]) for n in fused], ends)
    theirs = _stretches([(op.inputs, [tensor.name for tensor in op.outputs]) for op in operations], set(layers))
    sources = [node.sources for node in fused]
    found: Counter[tuple[str, str]] = Counter()
    seen: set[Source] = set()
    for end, positions in theirs.items():
        stretch = [source for position in ours.get(layers[end], ()) for source in sources[position]]
        before = [source.operator for source in dict.fromkeys(stretch) if source not in seen]
        after = [operations[position].type for position in positions if not only_converts(operations[position])]
        seen.update(stretch)
        if len(before) > len(after) > 0:
            found[" + ".join(before), " + ".join(after)] += 1
    return found


def _stretches(steps: Sequence[tuple[Sequence[str], Sequence[str]]], ends: set[str]) -> dict[str, list[int]]:
    """Returns, for each end, the positions of the steps since the ends before it. A step is (reads, writes)."""
    makers = {name: position for position, (_, written) in enumerate(steps) for name in written}
    claimed: set[int] = set()
    stretches = {}
    for end in [name for name in makers if name in ends]:
        pending, positions = [makers[end]], []
        while pending:
            if (position := pending.pop()) not in claimed:
                claimed.add(position)
                positions.append(position)
                pending += [makers[name] for name in steps[position][0] if name in makers and name not in ends]
        stretches[end] = sorted(positions)
    return stretches
