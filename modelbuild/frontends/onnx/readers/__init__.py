"""A reader for each ONNX operator. One that ONNX defines in terms of others needs none: see `functions`."""

import pkgutil
from importlib import import_module

from modelbuild.frontends.onnx.readers.table import reads

__all__ = ["reads"]

# The other modules are imported only for a model that these do not cover.
_USUAL = ("activations", "elementwise", "generators", "linear", "normalization", "reductions", "shapes", "spatial")


def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


for _name in _USUAL:
    import_module(f"{__name__}.{_name}")
reads.complete_with(_import_all)
