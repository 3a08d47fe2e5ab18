"""TensorFlow's operators in core operators. Attributes default as in TensorFlow, since SavedModels omit defaults."""

import pkgutil
from importlib import import_module

from modelbuild.frontends.tensorflow.readers.table import reads, reads_complex


def _load(*names: str) -> None:
    for name in names or [module.name for module in pkgutil.iter_modules(__path__)]:
        import_module(f"{__name__}.{name}")


_load("arithmetic", "convolution", "movement", "normalization", "products", "reductions", "resizing", "sources")
for _table in (reads, reads_complex):
    _table.complete_with(_load)  # all the others
