"""Core graphs as ONNX files, with weights mapped on the way in and streamed on the way out."""

from modelbuild.graph.files.reading import read_graph
from modelbuild.graph.files.writing import OPSET, serialized, write_graph

__all__ = ["OPSET", "read_graph", "serialized", "write_graph"]
