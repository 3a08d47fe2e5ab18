"""The table of functions that emit core operators."""

from collections.abc import Callable, Sequence

from modelbuild.graph.table import F
from modelbuild.targets.netdef.emitter.tensors import Tensor

# Each takes the net, the operands and, by keyword, the attributes. A result may have any shape of the right size.
EMITTERS: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {}


def emits(*ops: str) -> Callable[[F], F]:
    def register(emitter: F) -> F:
        EMITTERS.update(dict.fromkeys(ops, emitter))
        return emitter

    return register
