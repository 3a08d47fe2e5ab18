"""What a runtime computes rightly, and bringing a graph inside that."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from modelbuild.base.errors import Fault, ModelError, unsupported
from modelbuild.base.mentions import mention
from modelbuild.base.op_table import F, OpTable
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.builder import as_values
from modelbuild.graph.table import OPERATORS
from modelbuild.lowering.rewrites import STANDARD

# A rewrite takes a builder, a node's operands and, by keyword, its attributes, and builds the same numbers another way.
Rewrite: TypeAlias = Callable[..., Value | Sequence[Value]]
# None takes a node as it is, a rewrite replaces it, and a string refuses it for that reason.
Action: TypeAlias = Rewrite | str | None

_MOST_REWRITES_IN_A_ROW = 32


class LegalizationRules:
    """Chooses an action for each node. An operator with no rule is inlined, given its standard rewrite, or refused."""

    def __init__(self) -> None:
        self._rules: OpTable[str, Callable[..., Action]] = OpTable()
        self._taken: set[str] = set()
        self._guards: list[Callable[[Node], Action]] = []

    @property
    def operators(self) -> frozenset[str]:
        """Returns the operators that have a rule of their own."""
        return frozenset({*self._taken, *self._rules})

    def of(self, *ops: str, override: bool = False) -> Callable[[F], F]:
        """Registers a function of a node's operands and, by keyword, its attributes, that returns the action."""
        return self._rules.register(*ops, override=override)

    def take(self, *ops: str) -> None:
        """Takes these operators as they are, unless a function is registered for them too."""
        self._taken.update(ops)

    def rewrite(self, op: str, rewrite: Rewrite, *, override: bool = False) -> None:
        self.of(op, override=override)(lambda *_, **__: rewrite)

    def guard(self, rule: F) -> F:
        """Registers a function that sees every node first, for restrictions on rank or type."""
        self._guards.append(rule)
        return rule

    def action(self, node: Node, runtime: str) -> Action:
        for guard in self._guards:
            if action := guard(node):
                return action
        if rule := self._rules.get(node.op_type):
            return rule(*node.operands, **node.attrs)
        if node.op_type in self._taken:
            return None
        return standard_rewrite(node.op_type) or f"{runtime} has no {node.op_type}, and no exact form of it"


def standard_rewrite(op: str) -> Rewrite | None:
    return STANDARD.get(op) or OPERATORS[op].body


def lower(graph: Graph, rules: LegalizationRules, *, runtime: str, hint: str = "") -> Graph:
    """Rewrites a graph in place until the rules accept every node, or refuses all the nodes that they cannot."""
    refused: dict[Node, str] = {}
    depths: dict[Node, int] = {}
    for node in graph:  # reaches the new nodes too
        try:
            action = rules.action(node, runtime)
            if isinstance(action, str):
                refused[node] = action
            elif action is not None:
                depth = depths.pop(node, 0) + 1
                if depth > _MOST_REWRITES_IN_A_ROW:
                    raise ModelError(f"no rewrite brings this {node.op_type} to a form that {runtime} supports")
                depths |= dict.fromkeys(_rewritten(graph, node, action), depth)
        except ModelError as error:
            refused[node] = str(error)
    graph.prune()
    faults: list[Fault] = [fault for node, why in refused.items() if node.graph is graph for fault in node.faults(why)]
    if faults:
        advice = f"{hint} {_where_to_cut(graph, refused)}".strip()
        raise unsupported(f"{runtime} cannot run this model", faults, advice)
    return graph


def lower_nodes(graph: Graph, actions: Mapping[Node, Action], *, runtime: str, hint: str = "") -> Graph:
    """Applies the actions that an analysis of the whole graph chose. The nodes that they make are taken as they are."""
    if not any(actions.values()):
        return graph
    rules = LegalizationRules()
    rules.take(*OPERATORS)
    rules.guard(actions.get)
    return lower(graph, rules, runtime=runtime, hint=hint)


def expand(graph: Graph, *ops: str, runtime: str) -> Graph:
    """Gives these operators their standard rewrites early, so that an analysis of the whole graph sees each step."""
    actions = {node: standard_rewrite(node.op_type) for node in graph if node.op_type in ops}
    return lower_nodes(graph, actions, runtime=runtime)


def _rewritten(graph: Graph, node: Node, rewrite: Rewrite) -> list[Node]:
    g = Builder(graph, after=node)
    results = as_values(rewrite(g, *node.operands, **node.attrs))
    for old, new in zip(node.results, results, strict=True):
        assert (new.dims, new.element) == (old.dims, old.element), f"a rewrite of {node} gave {new}"
        g.replace(old, new)
    graph.prune([*g.made, node])
    return g.made


def _where_to_cut(graph: Graph, refused: dict[Node, str]) -> str:
    """Returns the advice to end the model at the last source tensors before the refused nodes."""
    nearest: dict[Value, list[str]] = {}  # for each value that no refused node leads to, the source tensors behind it
    cut: list[str] = []
    for node in graph:
        reachable = [value for value in node.operands if value.producer is None or value in nearest]
        names = list(dict.fromkeys(name for value in reachable for name in nearest.get(value, ())))
        if node in refused or len(reachable) < len(node.operands):
            cut += names
        else:
            nearest |= {value: names if value.is_anonymous else [value.label] for value in node.results}
    if not cut:
        return f"Name a later tensor in {mention('inputs')} and compute the start in the app, or choose another target."
    outputs = list(dict.fromkeys([*cut, *(value.label for value in graph.fetches if value in nearest)]))
    return (
        f"Cut the model with {mention('outputs', outputs)} and compute the rest in the app, or choose another target."
    )
