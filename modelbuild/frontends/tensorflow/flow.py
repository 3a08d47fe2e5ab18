"""Control flow, resolved while the graph is read: a branch is chosen, and a loop is unrolled.

Tensors are evaluated on demand, from the outputs back, so what only training needs is never read. Each evaluation
is a generator that yields the evaluations it waits for, since graphs are deeper than Python's stack.
"""

import re
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Protocol, TypeAlias

from modelbuild.base.arrays import Array
from modelbuild.base.errors import Fault, ModelError
from modelbuild.base.frozen import frozen_by_identity
from modelbuild.base.limits import MAX_ITERATIONS, MAX_NESTING, MAX_NODES
from modelbuild.base.mentions import mention
from modelbuild.frontends.tensorflow.nodes import Library, NodeDef, TensorName

_WRITES_VARIABLE = re.compile(r"Assign.*|(Resource)?(Apply.*|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update))|CountUpTo")
_writes_variable = cache(_WRITES_VARIABLE.fullmatch)
_DEAD = object()  # what a branch that is not taken gives
_RUNNING = object()  # stands for a node's results until it has them, so only a cycle finds it

Task: TypeAlias = Generator["Task", Any, Any]


@frozen_by_identity
class Failed:
    """Stands for a tensor that could not be read. It is an error only if an output turns out to need it."""

    fault: Fault | None
    causes: tuple["Failed", ...] = ()
    is_effect: bool = False  # it matters even to nodes that only wait for it
    is_undecided: bool = False  # it lies in a branch that may or may not be taken, as does whatever waits for it


class Given(Protocol):
    """Gives the tensors at which evaluation stops: a graph's feeds, or a function's arguments."""

    def __contains__(self, tensor: TensorName, /) -> bool: ...

    def __getitem__(self, tensor: TensorName, /) -> Any: ...


class Reader(Protocol):
    """Reads the nodes that are not control flow."""

    def read(self, node: NodeDef, operands: Sequence[Any], *, is_nested: bool) -> Sequence[Any]:
        """Returns the node's results. Raises ModelError with the reason if it has none."""

    def objection(self, node: NodeDef) -> str | None:
        """Returns what would be wrong with the node, whatever its operands."""

    def constant(self, operand: Any) -> Array | None:
        """Returns an operand's value, if it is known at build time."""


@dataclass(eq=False, repr=False)
class _Frame:
    """Represents the graph, one run of a function, or one iteration of a TensorFlow 1 loop."""

    nodes: Mapping[str, NodeDef]
    given: Given
    depth: int = 0
    outer: "_Frame | None" = None  # where an iteration's Enter nodes read
    previous: "_Frame | None" = None  # the iteration before
    results: dict[str, Any] = field(default_factory=dict)
    endings: dict[TensorName, Any] = field(default_factory=dict)  # by a loop's condition: its last iteration


class Flow:
    """Evaluates the tensors of one graph."""

    def __init__(self, nodes: Mapping[str, NodeDef], library: Library, given: Given, reader: Reader):
        self._top = _Frame(nodes, given)
        self._library = library
        self._reader = reader
        self._steps = 0

    def evaluate(self, tensor: TensorName) -> Any:
        """Returns what the reader made of a tensor, or a Failed."""
        tasks, result = [self._tensor(self._top, tensor)], None
        while tasks:
            try:
                tasks.append(tasks[-1].send(result))
                result = None
            except StopIteration as finished:
                tasks.pop()
                result = finished.value
        if result is _DEAD:
            return _fail(self._top.nodes[tensor.node], "the node lies in a branch that is not taken")
        return result

    def _tensor(self, scope: _Frame, tensor: TensorName) -> Task:
        if tensor in scope.given:
            return scope.given[tensor]
        results = yield from self._results(scope, tensor.node)
        if results is _DEAD or isinstance(results, Failed):
            return results
        if tensor.port >= len(results):
            return _fail(scope.nodes[tensor.node], f"output {tensor.port} is not supported")
        return results[tensor.port]

    def _results(self, scope: _Frame, name: str) -> Task:
        """Returns all of a node's results, or else one Failed or _DEAD for them all."""
        if name not in scope.nodes:
            return Failed(Fault(name, "Node", "other nodes read it, but the graph does not hold it"))
        if name not in scope.results:
            self._steps += 1
            if self._steps > MAX_NODES:
                raise ModelError(f"with its loops unrolled, the graph has more than the limit of {MAX_NODES} nodes.")
            scope.results[name], node = _RUNNING, scope.nodes[name]
            is_at_hand = node.operator == "Const" and not (node.inputs or node.controls)  # as a third of all nodes are
            scope.results[name] = self._read(scope, node, []) if is_at_hand else (yield self._run(scope, node))
        elif scope.results[name] is _RUNNING:
            scope.results[name] = _fail(scope.nodes[name], "the node depends on its own result")
        return scope.results[name]

    def _run(self, scope: _Frame, node: NodeDef) -> Task:
        operator = node.operator.removeprefix("Ref").removeprefix("Stateless")
        if node.controls and operator != "Merge":
            waits_in = scope.outer if operator == "Enter" and scope.outer else scope
            if obstacle := (yield from self._wait(waits_in, node.controls)):
                return obstacle
        if operator not in _CONTROL:
            operands = yield from self._operands(scope, node.inputs)
            return _DEAD if operands is _DEAD else self._read(scope, node, operands)
        if not node.inputs:
            return _fail(node, "the node has no input, expected at least one")
        return (yield from _CONTROL[operator](self, scope, node))

    def _wait(self, scope: _Frame, controls: Sequence[str]) -> Task:
        """Evaluates control inputs. Returns _DEAD or a Failed if one of them stops the node, else None."""
        obstacles = []
        for control in controls:
            results = None if TensorName(control) in scope.given else (yield from self._results(scope, control))
            if results is _DEAD:
                return _DEAD
            if isinstance(results, Failed) and (results.is_effect or results.is_undecided):
                obstacles.append(results)
        return _after(obstacles) if obstacles else None

    def _operands(self, scope: _Frame, tensors: Sequence[TensorName]) -> Task:
        operands = []
        for tensor in tensors:
            operands.append((yield from self._tensor(scope, tensor)))
            if operands[-1] is _DEAD:
                return _DEAD
        return operands

    def _read(self, scope: _Frame, node: NodeDef, operands: Sequence[Any]) -> Sequence[Any] | Failed:
        if _writes_variable(node.operator):
            hint = f"make that state an input and an output, and give {mention('state')}"
            reason = f"the node changes a variable on each run; {hint}"
            return Failed(Fault(node.name, node.operator, reason), is_effect=True)
        if Failed in map(type, operands):
            failures = [operand for operand in operands if isinstance(operand, Failed)]
            objection = self._reader.objection(node)
            return _after(failures, Fault(node.name, node.operator, objection) if objection else None)
        try:
            return self._reader.read(node, operands, is_nested=scope is not self._top)
        except ModelError as error:
            return _fail(node, str(error))

    def _pass_on(self, scope: _Frame, node: NodeDef) -> Task:
        return (yield from self._operands(scope, node.inputs))

    def _print(self, scope: _Frame, node: NodeDef) -> Task:
        return (yield from self._operands(scope, node.inputs[:1]))

    def _assert(self, scope: _Frame, node: NodeDef) -> Task:
        """Checks an assertion on constants. One about the data is left out, since no target can stop on it."""
        condition = yield from self._tensor(scope, node.inputs[0])
        if condition is _DEAD:
            return _DEAD
        known = None if isinstance(condition, Failed) else self._reader.constant(condition)
        if known is not None and not known.all():
            return Failed(Fault(node.name, node.operator, "the assertion fails for these input sizes"), is_effect=True)
        return ()

    def _decide(self, node: NodeDef, condition: Any, unknown: str) -> Any:
        """Returns a condition's number, or else _DEAD or a Failed."""
        if condition is _DEAD or isinstance(condition, Failed):
            return condition
        known = self._reader.constant(condition)
        return int(known.item()) if known is not None and known.size == 1 else _fail(node, unknown)

    def _switch(self, scope: _Frame, node: NodeDef) -> Task:
        taken = self._decide(node, (yield from self._tensor(scope, node.inputs[-1])), _UNKNOWN_BRANCH)
        if not isinstance(taken, int):
            return taken if taken is _DEAD else replace(taken, is_undecided=True)
        data = yield from self._tensor(scope, node.inputs[0])
        return (_DEAD, data) if taken else (data, _DEAD)

    def _merge(self, scope: _Frame, node: NodeDef) -> Task:
        is_repeat = scope.previous is not None
        repeats = [_operator(scope, tensor).endswith("NextIteration") for tensor in node.inputs]
        failures = []
        for tensor, comes_round in zip(node.inputs, repeats, strict=True):
            if comes_round == is_repeat or not any(repeats):
                operand = yield from self._tensor(scope.previous if comes_round and scope.previous else scope, tensor)
                if isinstance(operand, Failed):
                    failures.append(operand)
                elif operand is not _DEAD:
                    return (operand,)
        return replace(_after(failures), is_undecided=False) if failures else _DEAD

    def _enter(self, scope: _Frame, node: NodeDef) -> Task:
        if scope.outer is None:
            return _fail(node, "the graph is cut inside its loop; choose a tensor before or after the loop")
        return (yield from self._operands(scope.outer, node.inputs))

    def _exit(self, scope: _Frame, node: NodeDef) -> Task:
        switch = scope.nodes.get(node.inputs[0].node)
        if not switch or len(switch.inputs) != 2 or _operator(scope, switch.inputs[1]) != "LoopCond":
            return _fail(node, "the node is not the exit of a loop")
        condition = switch.inputs[1]
        if condition not in scope.endings:
            scope.endings[condition] = yield from self._last_iteration(scope, condition)
        last = scope.endings[condition]
        return (yield from self._operands(last, node.inputs)) if isinstance(last, _Frame) else last

    def _last_iteration(self, outer: _Frame, condition: TensorName) -> Task:
        node, iteration = outer.nodes[condition.node], None
        if outer.depth >= MAX_NESTING:
            return _fail(node, _TOO_DEEP)
        for _ in range(MAX_ITERATIONS + 1):
            iteration = _Frame(outer.nodes, {}, outer.depth + 1, outer, previous=iteration)
            goes_on = self._decide(node, (yield from self._tensor(iteration, condition)), _UNKNOWN_LENGTH)
            if goes_on != 1:
                return iteration if goes_on == 0 else goes_on
        return _fail(node, _TOO_LONG)

    def _call(self, scope: _Frame, node: NodeDef, function: str, arguments: Sequence[Any]) -> Task:
        body = self._library.body(function)
        if scope.depth >= MAX_NESTING:
            return _fail(node, _TOO_DEEP)
        if len(arguments) != len(body.parameters):
            return _fail(node, f"{len(arguments)} tensors are passed to a function of {len(body.parameters)}")
        inner = _Frame(body.nodes, dict(zip(body.parameters, arguments, strict=True)), scope.depth + 1)
        return (yield from self._wait(inner, body.effects)) or (yield from self._operands(inner, body.results))

    def _branch(self, scope: _Frame, node: NodeDef) -> Task:
        """Runs the chosen branch of an If or a Case."""
        operands = yield from self._operands(scope, node.inputs)
        taken = _DEAD if operands is _DEAD else self._decide(node, operands[0], _UNKNOWN_BRANCH)
        if not isinstance(taken, int):
            return taken
        branches = node.attribute("branches") or (node.attribute("else_branch"), node.attribute("then_branch"))
        return (yield from self._call(scope, node, branches[taken if 0 <= taken < len(branches) else -1], operands[1:]))

    def _while(self, scope: _Frame, node: NodeDef) -> Task:
        carried = yield from self._operands(scope, node.inputs)
        for _ in range(MAX_ITERATIONS + 1):
            if not isinstance(carried, Sequence):
                return carried
            tested = yield from self._call(scope, node, node.attribute("cond"), carried)
            goes_on = self._decide(node, tested[0] if isinstance(tested, Sequence) else tested, _UNKNOWN_LENGTH)
            if goes_on != 1:
                return carried if goes_on == 0 else goes_on
            carried = yield from self._call(scope, node, node.attribute("body"), carried)
        return _fail(node, _TOO_LONG)


_CONTROL: dict[str, Callable[[Flow, _Frame, NodeDef], Task]] = {
    "Assert": Flow._assert,
    "Case": Flow._branch,
    "Enter": Flow._enter,
    "Exit": Flow._exit,
    "IdentityN": Flow._pass_on,
    "If": Flow._branch,
    "LoopCond": Flow._pass_on,
    "Merge": Flow._merge,
    "NextIteration": Flow._pass_on,
    "Print": Flow._print,
    "Switch": Flow._switch,
    "While": Flow._while,
}
_UNKNOWN_BRANCH = f"the condition is not known at build time; bind the input that decides it in {mention('constants')}"
_UNKNOWN_LENGTH = (
    f"the loop's length is not known at build time; fix the sequence's size in {mention('inputs')}, "
    f"or bind the input that sets it in {mention('constants')}"
)
_TOO_LONG = f"the loop runs more than the limit of {MAX_ITERATIONS} times"
_TOO_DEEP = f"the node lies within more than the limit of {MAX_NESTING} loops and branches"


def faults(failures: Sequence[Failed]) -> list[Fault]:
    """Returns every fault behind the failures, causes first."""
    found: list[Fault] = []
    seen: set[Failed] = set()
    pending = list(failures)
    while pending:
        failure = pending.pop()
        if failure not in seen:
            seen.add(failure)
            pending += failure.causes
            found += [failure.fault] if failure.fault else []
    return found[::-1]


def _fail(node: NodeDef, reason: str) -> Failed:
    return Failed(Fault(node.name, node.operator, reason))


def _after(causes: Sequence[Failed], fault: Fault | None = None) -> Failed:
    is_effect, is_undecided = any(cause.is_effect for cause in causes), any(cause.is_undecided for cause in causes)
    return Failed(fault, tuple(causes), is_effect, is_undecided)


def _operator(scope: _Frame, tensor: TensorName) -> str:
    return scope.nodes[tensor.node].operator if tensor.node in scope.nodes else ""
