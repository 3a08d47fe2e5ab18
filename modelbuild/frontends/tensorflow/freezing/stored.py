"""What SavedModel folders and Keras files have in common once loaded."""

import os
import re
from collections.abc import Container
from importlib import import_module
from itertools import chain, count
from typing import Any

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import import_failure
from modelbuild.base.frozen import frozen
from modelbuild.frontends.tensorflow.files import Message
from modelbuild.frontends.tensorflow.nodes import TensorName, in_model_scope

# The operators that touch files, the network or Python. TensorFlow is never given one to run.
REACHES_OUTSIDE = re.compile(r"File|PyFunc|Dataset|Checkpoint|Summary|Reader|Rpc|^Save|^Restore|^Debug[IN]|^PrintV2")


@frozen
class StoredModel:
    """Holds a graph that still has variables, their values, and the signature to call it by."""

    graph: Message
    variables: Arrays  # by the name of the node that is the variable or its handle
    inputs: dict[str, Message]  # a TensorInfo for each of the signature's keys
    outputs: dict[str, Message]

    def named_outputs(self) -> dict[str, Message]:
        """Returns the outputs under the names that users see: a key that an input has too is numbered."""
        return {unused_name(key, self.inputs): info for key, info in self.outputs.items()}

    def tensor(self, name: str) -> TensorName:
        """Returns the tensor that a key, or else a name in the graph, stands for."""
        ports = self.named_outputs() | self.inputs
        info = ports.get(name) or ports.get(name.removesuffix(":0"))
        return in_model_scope(TensorName.parse(info.name if info else name), {node.name for node in self.graph.node})


def import_extra(module: str, purpose: str) -> Any:
    """Imports TensorFlow or Keras for the CPU, whatever back end the user's own Keras is set to."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # given a GPU, Keras traces other operators and kernels round more
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # else some CPUs get other kernels, and a notice on every import
    os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        return import_module(module)
    except ImportError as error:
        raise import_failure(error, module, "tensorflow", purpose) from None


def unused_name(name: str, taken: Container[str]) -> str:
    """Returns the name, or the first of `name_1`, `name_2`... that is free."""
    candidates = chain([name], (f"{name}_{number}" for number in count(1)))
    return next(candidate for candidate in candidates if candidate not in taken)
