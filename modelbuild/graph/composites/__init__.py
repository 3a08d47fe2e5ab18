"""The core operators that ONNX lacks. In files they are model-local functions.

A target with a native form keeps a composite, and the others inline it.
"""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
