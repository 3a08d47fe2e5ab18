"""The table of functions that emit core operators."""

from collections.abc import Callable, Sequence

from modelbuild.base.op_table import OpTable
from modelbuild.targets.netdef.emitter.tensors import BufferView

# Each takes the net, the operands and, by keyword, the attributes. A result may have any shape of the right size.
EMITTERS: OpTable[str, Callable[..., BufferView | Sequence[BufferView]]] = OpTable()
emits = EMITTERS.register
