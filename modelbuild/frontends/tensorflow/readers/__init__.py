"""TensorFlow's operators in core operators. Attributes default as in TensorFlow, since SavedModels omit defaults."""

import pkgutil
from importlib import import_module

from modelbuild.frontends.tensorflow.readers.table import reads, reads_complex

# The other modules are imported only for a model that these do not cover.
_USUAL = ("arithmetic", "convolution", "movement", "normalization", "products", "reductions", "resizing", "sources")


def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


for _name in _USUAL:
    import_module(f"{__name__}.{_name}")
reads.complete_with(_import_all)
reads_complex.complete_with(_import_all)
