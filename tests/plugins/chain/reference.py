import numpy as np

_OPERATORS = {
    "relu": lambda x: np.maximum(x, 0),
    "subtract_one": lambda x: x - 1,
    "swish": lambda x: x / (1 + np.exp(-x)),
}


class Reference:
    description = "NumPy"

    def __init__(self, subgraph):
        self._operators = subgraph.sources[0].read_text().split()[2:]

    def run(self, feeds):
        value = feeds["x"]
        for operator in self._operators:
            value = _OPERATORS[operator](value)
        return {"y": value}
