"""The core operators that ONNX defines. Each means what ONNX says, narrowed as its docstring states."""

from modelbuild.graph.operators import elementwise, linear, movement, reductions, sampling, scatters, selection, spatial

__all__ = ["elementwise", "linear", "movement", "reductions", "sampling", "scatters", "selection", "spatial"]
