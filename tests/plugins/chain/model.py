from modelbuild.frontends.source import Declared
from modelbuild.frontends.table import Readers
from modelbuild.graph import Source

reads = Readers()
reads("relu")(lambda g, x: g.Relu(x))
reads("subtract_one")(lambda g, x: g.Sub(x, 1.0))
reads("swish")(lambda g, x: g.Swish(x))


class Chain:
    lists_outputs = True

    def __init__(self, path, readers):
        _, size, *self._operators = path.read_text().split()
        self._size, self._readers = int(size), readers

    def tensors(self):
        return ["x", "y"]

    def find(self, name):
        return name if name in self.tensors() else None

    def declared(self, tensor):
        return Declared((1, self._size))

    def inputs(self):
        return ["x"]

    def outputs(self):
        return ["y"]

    def loose_constants(self):
        return []

    def translate(self, g, feeds, outputs):
        value = feeds["x"]
        for line, operator in enumerate(self._operators, 2):
            g.sources = (Source(f"line {line}", operator),)
            (value,) = self._readers.read(g, operator, [value], {})
        return [value]


def open_model(sources, custom):
    return Chain(sources[0], reads.extended(custom))
