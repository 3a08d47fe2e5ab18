"""What a model keeps from one run to the next, turned into plain tensors.

A recurrent operator updates its variable tensors in place. Other models read and assign resource variables, which a
CALL_ONCE operator fills before the first run.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from modelbuild.base.errors import require
from modelbuild.formats.tflite.model import ABSENT, Model, Operator, Subgraph, Tensor
from modelbuild.formats.tflite.reading import item
from modelbuild.frontends.tflite.tensors import ONE_STEP_LAYERS, SEQUENCE_LAYERS, is_zero

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


class State(NamedTuple):
    """Holds the indices of a variable's value before a run and after it."""

    before: int
    after: int
    is_carried: bool  # from run to run. Otherwise it starts from zero, unless the user names it in `state`.


def explicit_state(model: Model, main: Subgraph) -> list[State]:
    """Rewrites a model in place, so that no subgraph has resource variables, and returns the states of `main`."""
    calls = {operator.options["init_subgraph_index"] for operator in main.operators if operator.name == "CALL_ONCE"}
    starters = [item(model.subgraphs, index, "subgraph") for index in sorted(calls)]
    initial = {name: value for starter in starters for name, value in _assignments(starter)}
    main.operators = [operator for operator in main.operators if operator.name != "CALL_ONCE"]
    written = {name for name, _ in _assignments(main)}
    names = [operator.name for subgraph in _with_callees(model, main) for operator in subgraph.operators]
    are_all_seen = names.count("ASSIGN_VARIABLE") == len(list(_assignments(main)))
    require(are_all_seen, "ASSIGN_VARIABLE is not supported in a loop or a branch, or on a variable that one returns.")
    fixed = {name: value for name, value in initial.items() if name not in written}
    for subgraph in model.subgraphs:
        _inline_constants(subgraph, fixed)
    return [*_resource_states(main, written, initial), *_recurrent_states(main)]


def callees(operator: Operator) -> dict[str, int]:
    """Returns the options that are the index of a subgraph."""
    return {name: index for name, index in operator.options.items() if name.endswith("_subgraph_index")}


def copy_of(subgraph: Subgraph, index: int) -> int:
    """Adds a tensor that equals another, so that one value can go by two names."""
    copy = _added(subgraph, subgraph.tensors[index], subgraph.tensors[index].name)
    subgraph.operators.append(_copying(index, copy))
    return copy


def _copying(source: int, copy: int) -> Operator:
    return Operator("CAST", [source], [copy])  # LiteRT has no Identity


def _added(subgraph: Subgraph, like: Tensor, name: str) -> int:
    subgraph.tensors.append(replace(like, name=name, data=None, sparsity=None, is_variable=False))
    return len(subgraph.tensors) - 1


def _with_callees(model: Model, main: Subgraph) -> list[Subgraph]:
    found, seen = [main], set[int]()
    for subgraph in found:  # which grows
        for index in {index for operator in subgraph.operators for index in callees(operator).values()} - seen:
            seen.add(index)
            found.append(item(model.subgraphs, index, "subgraph"))
    return found


def _accesses(subgraph: Subgraph) -> Iterator[tuple[int, str, int]]:
    """Yields the position of each read or assignment, its variable's name, and the tensor that holds the value."""
    handles: dict[int, str] = {}
    for position, operator in enumerate(subgraph.operators):
        ends = (*operator.inputs, *operator.outputs)
        if operator.name == "VAR_HANDLE" and ends:
            handles[ends[0]] = "/".join(filter(None, map(operator.options.get, ("container", "shared_name"))))
        elif operator.name in _ACCESSES and len(ends) == 2 and ends[0] in handles and ends[1] != ABSENT:
            yield position, handles[ends[0]], ends[1]


def _assignments(subgraph: Subgraph) -> Iterator[tuple[str, Tensor]]:
    for position, name, value in _accesses(subgraph):
        if subgraph.operators[position].name == "ASSIGN_VARIABLE":
            yield name, subgraph.tensors[value]


def _inline_constants(subgraph: Subgraph, fixed: Mapping[str, Tensor]) -> None:
    """Replaces each read of a variable that keeps its initial value with that value."""
    dropped = set()
    for position, name, value in _accesses(subgraph):
        if subgraph.operators[position].name == "READ_VARIABLE" and name in fixed and fixed[name].data is not None:
            subgraph.tensors[value] = replace(fixed[name], name=subgraph.tensors[value].name)
            dropped.add(position)
    subgraph.operators = [operator for position, operator in enumerate(subgraph.operators) if position not in dropped]


def _resource_states(main: Subgraph, written: set[str], initial: Mapping[str, Tensor]) -> Iterator[State]:
    """Joins each read to the assignment before it. A variable that is read first becomes an input and an output."""
    before: dict[str, int] = {}
    latest: dict[str, int] = {}
    for position, name, value in list(_accesses(main)):
        if main.operators[position].name == "ASSIGN_VARIABLE":
            latest[name] = value
        elif name in written:
            if name not in latest:
                starts_at_zero = name in initial and is_zero(initial[name])
                require(starts_at_zero, f"the variable {name!r} changes from run to run, and does not start from zero")
                before[name] = latest[name] = _added(main, initial[name], name)
            main.operators[position] = _copying(latest[name], value)
    for name, index in before.items():
        after = _added(main, main.tensors[index], f"{name}_next")
        main.operators.append(_copying(latest[name], after))
        yield State(index, after, is_carried=True)


def _recurrent_states(main: Subgraph) -> Iterator[State]:
    """Makes the final value of each variable tensor a further output of its operator."""
    seen = set()
    for operator in main.operators:
        for index in operator.inputs:
            if index != ABSENT and (tensor := main.tensors[index]).is_variable:
                is_private = operator.name in ONE_STEP_LAYERS + SEQUENCE_LAYERS and index not in seen
                require(is_private, f"the variable tensor {tensor.name!r} is not the state of one recurrent operator")
                seen.add(index)
                after = _added(main, tensor, f"{tensor.name or f'tensor_{index}'}_next")
                operator.outputs = (*operator.outputs, after)
                yield State(index, after, is_carried=_takes_one_step(operator, main))


def _takes_one_step(operator: Operator, subgraph: Subgraph) -> bool:
    """Tells a streaming model from one that is given a whole sequence, whose state an app resets before each run."""
    if operator.name in ONE_STEP_LAYERS:
        return True
    x, axis = subgraph.tensors[operator.inputs[0]], int(not operator.options["time_major"])
    return operator.name.startswith("UNI") and (x.shape_signature or x.shape)[axis : axis + 1] == (1,)
