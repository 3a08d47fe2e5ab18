"""The table of simulated layers. A kernel takes the layer, then its inputs and datasets as arrays of eight axes."""

from collections.abc import Callable
from typing import TypeAlias

from modelbuild.arrays import Array
from modelbuild.targets.barracuda.model import Type

Kernel: TypeAlias = Callable[..., Array]

KERNELS: dict[Type, Kernel] = {}


def simulates(*types: Type) -> Callable[[Kernel], Kernel]:
    def register(kernel: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(types, kernel))
        return kernel

    return register
