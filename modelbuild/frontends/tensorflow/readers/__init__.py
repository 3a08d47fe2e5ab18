"""TensorFlow's operators in core operators. Attributes default as in TensorFlow, since SavedModels omit defaults."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
