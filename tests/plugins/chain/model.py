from modelbuild.frontends.source import Declared, Outline, SourceNode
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

    def outline(self):
        tensors = ["x", *(f"line {line}" for line in range(2, len(self._operators) + 1)), "y"]
        links = zip(self._operators, tensors, tensors[1:], strict=False)
        nodes = [SourceNode(f"line {line}", op, [fed], [made], None) for line, (op, fed, made) in enumerate(links, 2)]
        return Outline(nodes, parameters=0)

    def translate(self, g, feeds, outputs):
        value = feeds["x"]
        for line, operator in enumerate(self._operators, 2):
            g.sources = (Source(f"line {line}", operator),)
            (value,) = self._readers.read(g, operator, [value], {})
        return [value]


def open_model(sources, custom):
    return Chain(sources[0], reads.extended(custom))
