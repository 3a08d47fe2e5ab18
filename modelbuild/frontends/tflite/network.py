"""The part of a .tflite file that one signature runs, with a distinct name for each of its tensors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from modelbuild.base.errors import no_signature, require
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import mention
from modelbuild.formats.protobuf.wire import mapped
from modelbuild.formats.tflite.model import Model, Signature, Subgraph
from modelbuild.formats.tflite.reading import read
from modelbuild.frontends.tflite.tensors import hybrid_weights
from modelbuild.frontends.tflite.variables import State, copy_of, explicit_state

_DEFAULT_SIGNATURE = "serving_default"


@frozen
class Network:
    """Holds a model, and the ports of the subgraph to convert. The frontend and the reference share these names."""

    model: Model
    main: Subgraph
    size: int  # of the file
    names: Sequence[str]  # of each tensor of `main`: its key in the signature, if it has one
    indices: Mapping[str, int]  # by those names, and by the tensors' own
    inputs: Sequence[str]
    outputs: Sequence[str]
    states: Sequence[State]

    def find(self, name: str) -> str | None:
        return self.names[self.indices[name]] if name in self.indices else None


def load(source: Path, signature: str | None) -> Network:
    content = mapped(source)
    model = read(content)
    for subgraph in model.subgraphs:
        _modernize(subgraph)
    chosen = _signature(model, signature)
    main = model.subgraphs[chosen.subgraph if chosen else 0]
    inputs = chosen.inputs.items() if chosen else _named(main, main.inputs)
    outputs = chosen.outputs.items() if chosen else _named(main, main.outputs)
    states = explicit_state(model, main)
    ports = {index: key for key, index in inputs}
    fed = list(ports)
    for key, index in outputs:
        ports[copy_of(main, index) if index in ports else index] = key
    made = list(ports)[len(fed) :]
    claims = [*(state.before for state in states), *range(len(main.tensors))]  # a handle is named like its variable
    others = {index: main.tensors[index].name for index in claims if index not in ports}
    names = [name for _, name in sorted(distinct_names((ports | others).items()).items())]
    indices = {tensor.name: index for index, tensor in reversed(list(enumerate(main.tensors)))}
    indices |= {name: index for index, name in enumerate(names)}
    fed += [state.before for state in states if state.is_carried]
    return Network(model, main, len(content), names, indices, [names[i] for i in fed], [names[i] for i in made], states)


def distinct_names(wanted: Iterable[tuple[int, str]]) -> dict[int, str]:
    """Names tensors, which a file may leave nameless or name alike. The second `x` becomes `x_1`."""
    wanted = [(index, name or f"tensor_{index}") for index, name in wanted]
    reserved, counts, names = {name for _, name in wanted}, dict[str, int](), {}
    for index, name in wanted:
        names[index] = name
        while name in counts and names[index] in reserved:
            counts[name] += 1
            names[index] = f"{name}_{counts[name]}"
        counts.setdefault(name, 0)
        reserved.add(names[index])
    return names


def _modernize(subgraph: Subgraph) -> None:
    """Corrects what old converters declared: uint8 for a hybrid layer's int8 weights, and axis 3 for a bias."""
    hybrid = {index for operator in subgraph.operators for index in hybrid_weights(operator, subgraph.tensors)}
    for index, tensor in enumerate(subgraph.tensors):
        if given := tensor.quantization:
            if index in hybrid and tensor.type == "UINT8" and not given.zero_point.any():
                tensor.type = "INT8"
            if len(tensor.shape) == 1 and given.axis:
                tensor.quantization = replace(given, axis=0)


def _named(subgraph: Subgraph, indices: Sequence[int]) -> list[tuple[str, int]]:
    return [(subgraph.tensors[index].name, index) for index in dict.fromkeys(indices)]


def _signature(model: Model, wanted: str | None) -> Signature | None:
    signatures = {signature.key: signature for signature in model.signatures}
    if not signatures:
        require(not wanted, f"the model has no signatures. Leave {mention('signature')} out.")
        return None
    key = wanted or (next(iter(signatures)) if len(signatures) == 1 else _DEFAULT_SIGNATURE)
    if key not in signatures:
        raise no_signature("the model", key, signatures)
    return signatures[key]
