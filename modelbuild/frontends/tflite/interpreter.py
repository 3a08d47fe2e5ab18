"""LiteRT's interpreter. It runs as an `Isolated`, since a file that it does not expect can make it abort."""

from collections.abc import Mapping, Sequence
from typing import Any


class Interpreter:
    """Runs the first subgraph of a model."""

    def load(self, content: bytes, xnnpack: bool) -> str:
        """Returns the version of LiteRT."""
        import ai_edge_litert
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        resolver = OpResolverType.BUILTIN if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
        return str(ai_edge_litert.__version__)

    def run(self, feeds: Mapping[int, Any], fetches: Sequence[int]) -> list[Any]:
        """Returns some tensors' arrays, from a run that starts with each variable tensor at zero unless it is fed."""
        interpreter = self._interpreter
        for index in {port["index"] for port in interpreter.get_input_details()}:
            interpreter.resize_tensor_input(index, feeds[index].shape)
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        for index, array in feeds.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in fetches]
