"""The table of a format's readers.

A reader is a function of a builder, the operands and, by keyword, the attributes. Its signature is all that it takes:
a node with any other attribute is refused, so none is ever dropped.
"""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import repeat
from types import NoneType
from typing import Any, Self

from modelbuild.base.errors import ModelError, listing, require
from modelbuild.base.frozen import frozen, frozen_by_identity
from modelbuild.base.op_table import F, OpTable
from modelbuild.graph import Builder, Value
from modelbuild.graph.padding.tensors import DataDependent, Padded
from modelbuild.graph.shapes import shown

# What Python and NumPy raise when a file gives an attribute or an operand of a kind that no valid model would.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@frozen
class _Takes:
    """Describes what a reader's signature allows."""

    least: int
    most: float
    named: frozenset[str]
    required: tuple[str, ...]
    anything: bool


@frozen_by_identity
class _Reader:
    function: Callable[..., Any]

    @cached_property
    def takes(self) -> _Takes:
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        operands = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        attributes = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        return _Takes(
            least=sum(p.default is p.empty for p in operands),
            most=math.inf if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(operands),
            named=frozenset(p.name for p in attributes),
            required=tuple(p.name for p in attributes if p.default is p.empty),
            anything=any(p.kind is p.VAR_KEYWORD for p in parameters),
        )


class Readers:
    """Maps operators to readers. An instance is the decorator that fills it: `@reads("Relu")`.

    `on_request` names the attributes that reach only the readers that name them: facts that the operands already tell,
    and whatever the frontend adds about the node. Two always are: `op`, the operator's name, and `outputs_needed`,
    which says for each output whether anything reads it.
    """

    def __init__(self, *, on_request: Iterable[str] = ()) -> None:
        self._readers: OpTable[str, _Reader] = OpTable()
        self._if_padded: OpTable[str, _Reader | None] = OpTable()  # None is the ordinary reader
        self._on_request = frozenset({"op", "outputs_needed", *on_request})
        self._complete: Callable[[], object] = lambda: None
        self._objection = cache(self._find_objection)

    def complete_with(self, register_the_rest: Callable[[], object]) -> None:
        """Leaves the less usual readers to a function, which is called if one of them may be needed."""
        self._complete = cache(register_the_rest)

    def whole(self) -> Self:
        """Returns this table, once those readers are in it too."""
        self._complete()
        return self

    def __call__(self, *ops: str, override: bool = False) -> Callable[[F], F]:
        return self._readers.register(*ops, entry=_Reader, override=override)

    def padded(self, *ops: str) -> Callable[[F], F]:
        """Registers the reader for nodes that have a padded tensor, or its shape, as an operand."""
        return self._if_padded.register(*ops, entry=_Reader)

    def allow_padding(self, *ops: str) -> None:
        """Lets the ordinary readers of these operators take padded tensors: see `graph.padding`."""
        self._if_padded.add(ops, None)

    def check_padding(self, op: str, operands: Sequence[Any]) -> None:
        if any(isinstance(operand, Padded) for operand in operands) and op not in self.whole()._if_padded:
            raise ModelError("the data decides the length of an input, and padding that input could change the result")

    def __contains__(self, op: str) -> bool:
        return op in self._readers or op in self.whole()._readers

    @property
    def operators(self) -> list[str]:
        return sorted(self.whole()._readers)

    def extended(self, custom: Self) -> Self:
        """Returns this table with a user's readers, which take the place of its own."""
        if not custom.operators:
            return self
        both = type(self)(on_request=self._on_request)
        both._readers = OpTable(self.whole()._readers | custom._readers)
        both._if_padded = OpTable({op: reader for op, reader in self._if_padded.items() if op not in custom})
        return both

    def objection(self, op: str, attributes: Collection[str]) -> str | None:
        """Returns why a node with these attributes cannot be read, whatever its operands."""
        reader = self._readers.get(op) or self.whole()._readers.get(op)
        return self._objection(reader, *attributes) if reader else "the operator is not supported"

    def read(
        self,
        g: Builder,
        op: str,
        operands: Sequence[Any],
        attributes: Mapping[str, Any],
        decode: Callable[[Any], Any] = lambda value: value,
    ) -> Sequence[Any]:
        """Returns a node's results, or raises ModelError with the reason alone. An omitted operand is None.

        `decode` is applied to each attribute that reaches the reader.
        """
        if objection := self.objection(op, attributes):
            raise ModelError(objection)
        reader = self._readers[op]
        if any(map(isinstance, operands, repeat(DataDependent))):
            self.check_padding(op, operands)
            reader = self.whole()._if_padded.get(op) or reader
        takes = reader.takes
        if len(operands) > takes.most:
            raise ModelError(f"the node has {len(operands)} inputs, but takes at most {takes.most}")
        if len(operands) < takes.least or NoneType in map(type, operands[: takes.least]):
            raise ModelError(f"the node needs {takes.least} input(s), and lacks one")
        keywords = {"op": op} if "op" in takes.named else {}
        for name, value in attributes.items():
            if name != "op" and (name in takes.named or name not in self._on_request):
                keywords[name] = decode(value)
        try:
            results = reader.function(g, *operands, **keywords)
        except _MALFORMED as error:
            raise ModelError(f"the inputs or attributes are malformed ({error})") from error
        return [results] if isinstance(results, Value) or not isinstance(results, Sequence) else list(results)

    def _find_objection(self, reader: _Reader, *attributes: str) -> str | None:
        takes = reader.takes
        unknown = [name for name in attributes if name not in takes.named and name not in self._on_request]
        if unknown and not takes.anything:
            return f"the attribute {listing(sorted(unknown))} is not supported"
        missing = [name for name in takes.required if name not in attributes and name not in self._on_request]
        return f"the node lacks the attribute {listing(missing)}" if missing else None


def number(operand: Value) -> Any:
    """Returns the one element of a constant."""
    require(operand.size == 1, lambda: f"a parameter has shape {shown(operand.dims)}, expected one number")
    return operand.array.item()
