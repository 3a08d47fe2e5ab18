"""The table of emitters. One takes the network, the node's result, its operands as tensors, and its attributes."""

from collections.abc import Callable
from typing import TypeVar

from modelbuild.targets.barracuda.emitter.tensor import Tensor

Emitter = TypeVar("Emitter", bound=Callable[..., Tensor])

EMITTERS: dict[str, Callable[..., Tensor]] = {}


def emits(*operators: str) -> Callable[[Emitter], Emitter]:
    def register(emitter: Emitter) -> Emitter:
        EMITTERS.update(dict.fromkeys(operators, emitter))
        return emitter

    return register
