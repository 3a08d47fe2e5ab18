"""The table of simulated layers. A kernel takes the layer, then its inputs and datasets as arrays of eight axes."""

from collections.abc import Callable
from typing import TypeAlias

from modelbuild.base.arrays import Array
from modelbuild.base.op_table import OpTable
from modelbuild.targets.barracuda.model import Type

Kernel: TypeAlias = Callable[..., Array]

KERNELS: OpTable[Type, Kernel] = OpTable()
simulates = KERNELS.register
