"""A reader for each ONNX operator. One that ONNX defines in terms of others needs none: see `functions`."""

import pkgutil
from importlib import import_module

from modelbuild.frontends.onnx.readers.table import reads

__all__ = ["reads"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
