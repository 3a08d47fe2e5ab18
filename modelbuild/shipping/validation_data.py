"""The tensors that a MACE deployment file validates with."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError


def read_tensor(file: Path, tensor: Mapping[str, Any]) -> Array:
    """A `.npy` file or raw little-endian numbers, in the shape and type that the deployment file declares."""
    element, content = np.dtype(tensor["dtype"] or "float32"), file.read_bytes()
    try:
        is_npy = content.startswith(np.lib.format.MAGIC_PREFIX)
        array = np.asarray(np.load(file) if is_npy else np.frombuffer(content, element.newbyteorder("<")), element)
    except (ValueError, TypeError, EOFError) as error:
        raise ModelError(f"{file} is neither a .npy file of numbers nor raw {element}") from error
    if array.size != math.prod(tensor["shape"]):
        raise ModelError(f"{file} holds {array.size} numbers, and {tensor['name']!r} has the shape {tensor['shape']}")
    return array.reshape(tensor["shape"])
