"""The table of emitters. One takes the network, the node's result, its operands as tensors, and its attributes."""

from collections.abc import Callable

from modelbuild.base.op_table import OpTable
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput

EMITTERS: OpTable[str, Callable[..., LayerOutput]] = OpTable()
emits = EMITTERS.register
