"""What the ML-Agents package expects of a policy's file."""

from collections.abc import Mapping, Sequence
from dataclasses import field

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import mention
from modelbuild.graph import Builder, Graph, decompositions
from modelbuild.graph.shapes import TO_CHANNELS_LAST, with_size

_STATE_INPUT = "recurrent_in"
_HALVES = ("_c", "_h")
_FIRST_PYTORCH_INTERFACE = 3  # of the policy's `version_number`
_IMPORTER_PERMS = {3: (0, 2, 1), 4: TO_CHANNELS_LAST}  # by rank, as Unity's own ONNX importer lays inputs out


@frozen
class AgentInterface:
    """How a file presents a model's inputs and state."""

    memories: Mapping[str, str]
    input_perms: Mapping[str, Shape] = field(default_factory=dict)
    splits: Mapping[str, Sequence[str]] = field(default_factory=dict)


def adapt(graph: Graph) -> AgentInterface:
    """Changes the graph to suit the generation of ML-Agents that trained it."""
    if _version_number(graph) >= _FIRST_PYTORCH_INTERFACE:  # the package carries its state itself
        return AgentInterface({}, {x.label: _IMPORTER_PERMS[x.rank] for x in graph.feeds if x.rank in _IMPORTER_PERMS})
    splits = _split_state(graph) if _STATE_INPUT in graph.state else {}
    return AgentInterface(graph.state, splits=splits)


def _version_number(graph: Graph) -> float:
    stated = next((value for value in graph.fetches if value.label == "version_number"), None)
    copy = stated.made_by("Identity") if stated else None
    return (copy.operands[0].scalar if copy else None) or 0


def _split_state(graph: Graph) -> dict[str, list[str]]:
    """Makes two memories of the state: the LSTM's cell, then its hidden state."""
    written = graph.state.pop(_STATE_INPUT)
    before = next(value for value in graph.feeds if value.label == _STATE_INPUT)
    after = next(value for value in graph.fetches if value.label == written)
    if not before.rank or before.dims[-1] % 2:
        hint = f"Leave out {mention('profile')}."
        raise ModelError(f"ML-Agents' state is an LSTM's two halves, and {before} has none. {hint}")
    splits = {name: [name + suffix for suffix in _HALVES] for name in (_STATE_INPUT, written)}
    g = Builder(graph)
    half = with_size(before.dims, before.rank - 1, before.dims[-1] // 2)
    graph.replace(before, g.Concat(*(g.input(name, half) for name in splits[_STATE_INPUT]), axis=-1))
    graph.feeds.remove(before)
    for name, part in zip(splits[written], decompositions.split_evenly(g, after, -1, 2), strict=True):
        g.output(part, name)
    graph.state |= zip(*splits.values(), strict=True)
    graph.sort()
    return splits
