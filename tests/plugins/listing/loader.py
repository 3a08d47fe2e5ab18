import json

import numpy as np

from modelbuild.runtime.program import Loader, Operation, TensorInfo

_KERNELS = {"Add": np.add, "Mul": np.multiply, "Sub": np.subtract}
_KERNELS |= {"Relu": lambda x: np.maximum(x, 0), "Sigmoid": lambda x: 1 / (1 + np.exp(-x))}


class Listing:
    memories = ()

    def __init__(self, path):
        self._nodes, ports = json.loads(path.read_text()).values()
        self.inputs, self.outputs = ([TensorInfo(name, tuple(shape)) for name, shape in side.items()] for side in ports)
        self.description = f"a listing of {len(self._nodes)} operators"

    def operations(self):
        return [Operation(name, op, (), (TensorInfo(name, self.inputs[0].shape),)) for op, _, name in self._nodes]

    def trace(self, feeds):
        values = dict(feeds)
        for op, operands, name in self._nodes:
            values[name] = _KERNELS[op](*(values[x] if isinstance(x, str) else np.float32(x) for x in operands))
        return values

    def run(self, feeds):
        values = self.trace(feeds)
        return {tensor.name: values[tensor.name] for tensor in self.outputs}


LOADER = Loader(recognizes=lambda content: b'"listing"' in bytes(content[:32]), load=Listing)
