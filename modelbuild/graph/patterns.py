"""Patterns on the data flow.

`op.Mul(x, op.Sigmoid(x))` matches whichever way round the product is written. A wildcard that stands twice must meet
the same thing twice, be it a value or an attribute. A bare number matches a constant that is filled with it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from modelbuild.base.frozen import frozen
from modelbuild.graph.structure import Node, Value
from modelbuild.graph.table import COMMUTATIVE, OPERATORS

_NUMBER_TOLERANCE = 1e-6  # exporters print 1/6 and the like to about seven digits


class Match(NamedTuple):
    """Holds what a pattern has met so far."""

    bound: Mapping[str, Any] = {}
    nodes: tuple[Node, ...] = ()  # the matched nodes that the rule will make redundant
    kept: tuple[Value, ...] = ()  # inner values that the rule replaces too

    def binding(self, name: str, found: Any) -> Iterator[Match]:
        if name not in self.bound:
            yield Match({**self.bound, name: found}, self.nodes, self.kept)
        elif self.bound[name] is found or (not isinstance(found, Value | Node) and self.bound[name] == found):
            yield self


def maker_of(value: Value) -> str:
    """Returns the operator that computes a value, or else "constant" or "input"."""
    return value.producer.op_type if value.producer else "input" if value.content is None else "constant"


class Pattern(ABC):
    @abstractmethod
    def matches(self, value: Value, match: Match) -> Iterator[Match]:
        """Yields every way in which a value extends a match."""

    def admits(self, maker: str, *operand_makers: str) -> bool:
        """Tells whether a value could match, from its `maker_of` alone, and from its operands' if they are given."""
        return True

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)


@frozen
class Wildcard(Pattern):
    """Matches any value, or any attribute, passed to the rule under this name."""

    name: str

    def matches(self, value: Value, match: Match) -> Iterator[Match]:
        return match.binding(self.name, value)


class _OfConstants(Pattern):
    def admits(self, maker: str, *operand_makers: str) -> bool:
        return maker == "constant"


@frozen
class Constant(_OfConstants):
    """Matches any constant. Without a name, the rule does not get it."""

    name: str | None = None

    def matches(self, value: Value, match: Match) -> Iterator[Match]:
        if value.is_constant:
            yield from match.binding(self.name, value) if self.name else [match]


@frozen
class Scalar(_OfConstants):
    """Matches a float constant filled with one number, which is what the rule gets."""

    name: str

    def matches(self, value: Value, match: Match) -> Iterator[Match]:
        if value.is_float and (number := value.scalar) is not None:
            yield from match.binding(self.name, number)


@frozen
class _Number(_OfConstants):
    number: float

    def matches(self, value: Value, match: Match) -> Iterator[Match]:
        if (found := value.scalar) is not None and _equal(found, self.number):
            yield match


@frozen
class _Either(Pattern):
    first: Pattern
    second: Pattern

    def admits(self, maker: str, *operand_makers: str) -> bool:
        return self.first.admits(maker, *operand_makers) or self.second.admits(maker, *operand_makers)

    def matches(self, value: Value, match: Match) -> Iterator[Match]:
        yield from self.first.matches(value, match)
        yield from self.second.matches(value, match)


@frozen
class Each:
    """Matches `branch` to all of a node's operands. The rule gets a list for each name first met in a branch."""

    branch: Pattern

    def matches(self, values: Sequence[Value], match: Match) -> Iterator[Match]:
        lists: dict[str, list[Any]] = {}
        nodes = match.nodes
        for value in values:
            found = next(self.branch.matches(value, Match(match.bound)), None)
            if found is None:
                return
            nodes += found.nodes
            for name in found.bound.keys() - match.bound.keys():
                lists.setdefault(name, []).append(found.bound[name])
        yield Match({**match.bound, **lists}, nodes, match.kept)


@frozen
class OpPattern(Pattern):
    """Matches a result of a node. Attributes that the pattern leaves out may be anything."""

    ops: frozenset[str]
    operands: tuple[Pattern, ...] | Each
    attrs: Mapping[str, Any]
    name: str | None = None
    position: int | None = None
    is_shared: bool = False
    is_kept: bool = False

    def named(self, name: str) -> OpPattern:
        """Passs the node to the rule."""
        return replace(self, name=name)

    def shared(self) -> OpPattern:
        """Lets nodes outside the match read this value too. The node then stays for them."""
        return replace(self, is_shared=True)

    def kept(self) -> OpPattern:
        """Lets others read this value too. The rule returns a replacement for it, after the root's."""
        return replace(self, is_kept=True)

    def __getitem__(self, position: int) -> OpPattern:
        """Picks one result of a node that has several."""
        return replace(self, position=position)

    def admits(self, maker: str, *operand_makers: str) -> bool:
        if maker not in self.ops or not operand_makers or isinstance(self.operands, Each):
            return maker in self.ops
        for order in (operand_makers, operand_makers[::-1] if maker in COMMUTATIVE else operand_makers):
            if all(pattern.admits(other) for pattern, other in zip(self.operands, order, strict=False)):
                return True
        return False

    def matches(self, value: Value, match: Match) -> Iterator[Match]:
        node = value.producer
        if node is None or node.op_type not in self.ops or self.position not in (None, value.position):
            return
        nodes = match.nodes if self.is_shared else (*match.nodes, node)
        found = [Match(match.bound, nodes, (*match.kept, value) if self.is_kept else match.kept)]
        if self.name:
            found = list(found[0].binding(self.name, node))
        for attribute, wanted in self.attrs.items():
            if isinstance(wanted, Wildcard):
                found = [more for one in found for more in one.binding(wanted.name, node.attrs[attribute])]
            elif not _equal(node.attrs[attribute], wanted):
                return
        for one in found:
            yield from self._operand_matches(node, one)

    def _operand_matches(self, node: Node, match: Match) -> Iterator[Match]:
        if isinstance(self.operands, Each):
            yield from self.operands.matches(node.operands, match)
        elif len(self.operands) == len(node.operands):
            yield from _all_match(self.operands, node.operands, match)
            if node.op_type in COMMUTATIVE:
                yield from _all_match(self.operands, node.operands[::-1], match)


def _all_match(patterns: Sequence[Pattern], values: Sequence[Value], match: Match) -> Iterator[Match]:
    if not patterns:
        yield match
        return
    for found in patterns[0].matches(values[0], match):
        yield from _all_match(patterns[1:], values[1:], found)


def _equal(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, float):
        return math.isclose(found, wanted, rel_tol=_NUMBER_TOLERANCE)
    return bool(found == wanted)


class _Operators:
    """Makes patterns: `op.Relu(x)`, or `op["Min", "Max"](x, y)` for any of several operators."""

    def __getattr__(self, name: str) -> Callable[..., OpPattern]:
        if name not in OPERATORS:
            raise AttributeError(f"{name} is not a core operator")
        return self[name,]

    def __getitem__(self, names: tuple[str, ...]) -> Callable[..., OpPattern]:
        def call(*operands: Pattern | Each | float, **attrs: Any) -> OpPattern:
            if isinstance(operands[0], Each):
                return OpPattern(frozenset(names), operands[0], attrs)
            patterns = [
                _Number(float(operand)) if isinstance(operand, int | float) else operand for operand in operands
            ]
            return OpPattern(frozenset(names), tuple(p for p in patterns if isinstance(p, Pattern)), attrs)

        return call


op = _Operators()
