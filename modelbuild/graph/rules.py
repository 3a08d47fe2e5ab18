"""Rules that replace what a pattern matches, and the sweep that applies them."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from operator import or_

from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.graph.builder import Builder, as_values
from modelbuild.graph.patterns import Match, Pattern, maker_of
from modelbuild.graph.structure import Graph, Node, Value

Replacement = Callable[..., Value | Sequence[Value] | None]

_log = logging.getLogger(__name__)


@frozen
class Rule:
    pattern: Pattern
    replacement: Replacement


def fuses(*patterns: Pattern) -> Callable[[Replacement], Rule]:
    """Makes a rule of a function that takes a builder and what the patterns bind. It returns None to decline."""
    return lambda replacement: Rule(reduce(or_, patterns), replacement)


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> bool:
    """Sweeps the graph once, and returns whether it changed. New nodes are swept too, so chains collapse at once."""

    @cache
    def candidates(*makers: str) -> list[Rule]:
        return [rule for rule in rules if rule.pattern.admits(*makers)]

    changed = unsorted = False
    for node in graph:
        for rule in candidates(node.op_type) and candidates(node.op_type, *map(maker_of, node.operands)):
            applied = (m for m in rule.pattern.matches(node.result, Match()) if _applied(graph, node, rule, m))
            if match := next(applied, None):
                changed, unsorted = True, unsorted or bool(match.kept)
                break
    if unsorted:
        graph.sort()  # a consumer of a kept value may stand before its replacement
    return changed


def _applied(graph: Graph, root: Node, rule: Rule, match: Match) -> bool:
    replaced = [*root.results, *dict.fromkeys(match.kept)]
    inner = set(match.nodes)
    for node in inner:
        for value in node.results:
            if value not in replaced and (value.is_graph_output() or not inner.issuperset(value.consumers)):
                _declined(rule, root, f"{value.label!r} is used outside the pattern")
                return False
    g = Builder(graph, after=root)
    g.sources = tuple(dict.fromkeys(source for node in reversed(match.nodes) for source in node.sources))
    try:
        results = rule.replacement(g, **match.bound)
    except ModelError as error:  # the graph is valid as it stands, so a replacement that is refused does not apply
        results = None
        _declined(rule, root, str(error))
    else:
        if results is None:
            _declined(rule, root, "the constants or attributes do not meet the rule's conditions")
    # A constant in a pattern may have broadcast the result to a larger shape, which the replacement would lose.
    fits = results is not None and _types(as_values(results)) == _types(replaced)
    if results is not None and fits:
        for old, new in zip(replaced, as_values(results), strict=True):
            g.replace(old, new)
    elif results is not None:
        _declined(rule, root, "the result would have another shape or type")
    graph.prune([*g.made, *match.nodes, root])
    return fits


def _declined(rule: Rule, root: Node, reason: str) -> None:
    _log.debug(
        "%s matches %s %r, but does not apply: %s", rule.replacement.__name__, root.op_type, root.result.label, reason
    )


def _types(values: Iterable[Value]) -> list[object]:
    return [(value.dims, value.element) for value in values]
