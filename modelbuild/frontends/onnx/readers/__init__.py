"""A reader for each ONNX operator. One that ONNX defines in terms of others needs none: see `functions`."""

import pkgutil
from importlib import import_module

from modelbuild.frontends.onnx.readers.table import reads

__all__ = ["reads"]


def _load(*names: str) -> None:
    for name in names or [module.name for module in pkgutil.iter_modules(__path__)]:
        import_module(f"{__name__}.{name}")


_load("activations", "elementwise", "generators", "linear", "normalization", "reductions", "shapes", "spatial")
reads.complete_with(_load)  # all the others
