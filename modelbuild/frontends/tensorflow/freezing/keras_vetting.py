"""What in a Keras configuration is safe to load.

Keras would unmarshal a Lambda layer's bytecode, import the modules that a file names, and call any TensorFlow
function that an operator layer names. None of that may happen to someone who only builds a model.
"""

import builtins
import re
from collections.abc import Iterator
from typing import Any

from modelbuild.base.errors import Fault
from modelbuild.frontends.tensorflow.freezing.stored import REACHES_OUTSIDE

_NN = ("elu", "gelu", "leaky_relu", "relu", "relu6", "selu", "softsign", "swish")
_MATH = (
    *("abs", "atan", "cos", "erf", "exp", "l2_normalize", "log", "log1p", "log_sigmoid"),
    *("sigmoid", "sin", "softplus", "sqrt", "square", "tanh"),
)
# TensorFlow's functions that serve as activations. Keras saves their names but cannot find them again, so it is given
# them as custom objects, under keys that no user's function has. The values are their paths in `tf`.
TENSORFLOW_ACTIVATIONS = {
    **{f"tf.{name}": f"nn.{name}" for name in _NN},
    **{f"tf.{name}": f"math.{name}" for name in _MATH},
    "tf.identity": "identity",
    "tf.log_softmax_v2": "nn.log_softmax",
    "tf.softmax_v2": "nn.softmax",
}

_HOLDS_CODE = {"ClassMethod", "FlaxLayer", "JaxLayer", "TFSMLayer", "TorchModuleWrapper", "__lambda__"}
_READS_TEXT = {"IndexLookup", "StringLookup", "TextVectorization"}
_KERAS = r"(tf_|tensorflow\.(python\.)?)?keras"
_KERAS_MODULE = re.compile(
    rf"builtins|{_KERAS}"
    r"(\.src)?(\.(activations|applications|backend|constraints|dtype_policies|engine|initializers|layers|legacy"
    r"|mixed_precision|models|ops|quantizers|regularizers)(\.\w+)*)?"
)
_PURE_MODULE = re.compile(rf"{_KERAS}\.((src\.)?activations(\.\w+)*|ops(\.\w+)?)")
_PURE_FUNCTION = re.compile(
    r"(compat\.v[12]\.)?((__operators__|bitwise|image|linalg|math|nn|quantization|signal)\.\w+|reduce_\w+"
    r"|argsort|batch_to_space\w*|boolean_mask|broadcast_to|cast|clip_by_norm|clip_by_value|concat|convert_to_tensor"
    r"|depth_to_space|dtypes\.(complex|saturate_cast)|einsum|ensure_shape|expand_dims|eye|fill|gather|gather_nd"
    r"|identity|linspace|meshgrid|norm|one_hot|ones|ones_like|pad|range|rank|realdiv|repeat|reshape|reverse"
    r"|reverse_sequence|roll|scatter_nd|searchsorted|sequence_mask|shape|size|slice|sort|space_to_batch\w*"
    r"|space_to_depth|split|squeeze|stack|stop_gradient|strided_slice|tensor_scatter_nd_\w+|tensordot|tile|transpose"
    r"|random\.(categorical|normal|uniform)|truncatediv|unstack|where|zeros|zeros_like)"
)


def for_inference(item: dict[str, Any]) -> dict[str, Any]:
    """Returns a serialized object without what only training uses, so that none of that is loaded, whoever wrote it."""
    if "class_name" not in item:
        return item
    item.pop("compile_config", None)
    settings = item.get("config")
    for key, value in settings.items() if isinstance(settings, dict) else ():
        if value and key.endswith(("_regularizer", "_constraint")):
            item["config"][key] = None
        elif value and key.endswith("_initializer"):  # the stored weights replace what it gives
            item["config"][key] = {"class_name": "Zeros", "config": {}}
    is_tensorflow = str(item.get("module")).startswith("tensorflow.python.ops.")
    if is_tensorflow and item["class_name"] == "function" and (name := f"tf.{settings}") in TENSORFLOW_ACTIVATIONS:
        return {"module": "keras.activations", "class_name": "function", "config": name, "registered_name": name}
    return item


def faults_in(item: Any, layer: str) -> Iterator[Fault]:
    """Yields a fault for each object within `item` that must not be loaded."""
    if isinstance(item, list):
        for element in item:
            yield from faults_in(element, layer)
    elif isinstance(item, dict):
        settings = item["config"] if isinstance(item.get("config"), dict) else {}
        layer = str(settings.get("name", layer))
        if reason := _objection(item, settings):
            yield Fault(layer, str(item.get("class_name")), reason)
        else:
            yield from faults_in(list(item.values()), layer)


def _objection(item: dict[str, Any], settings: dict[str, Any]) -> str | None:
    """Returns why one serialized object must not be loaded. Keras looks it up under either of two names."""
    kinds, module = {str(item.get("class_name")), str(item.get("registered_name"))}, item.get("module")
    if kinds & _HOLDS_CODE or ("Lambda" in kinds and not _only_names_a_function(settings)):
        return "the layer holds Python code"
    if kinds & _READS_TEXT:
        return "the layer reads text"
    if "IntegerLookup" in kinds and isinstance(settings.get("vocabulary"), str):
        return "the layer opens a vocabulary file"
    if module and not _KERAS_MODULE.fullmatch(module):
        return f"the layer is defined in the module {module!r}, which is not part of Keras' layers"
    if "function" in kinds and not _is_keras_function(module, {str(item.get("config")), *kinds} - {"None"}):
        return f"the layer calls {item.get('config')!r}, which is not one of Keras' activations or operations"
    if kinds & {"TFOpLambda", "SlicingOpLambda"} and not _PURE_FUNCTION.fullmatch(settings["function"]):
        return f"the layer calls tf.{settings['function']}, which is not known to be plain arithmetic"
    if "TensorFlowOpLayer" in kinds and REACHES_OUTSIDE.search(operator := settings["node_def"]["op"]):
        return f"the layer runs {operator}, which reaches outside the graph"
    return None


def _only_names_a_function(settings: dict[str, Any]) -> bool:
    """Returns whether a Lambda layer is Keras 3's form of `Lambda(keras.ops.abs)`. Keras 2 always stores code."""
    function = settings.get("function")
    is_named = isinstance(function, dict) and _PURE_MODULE.fullmatch(str(function.get("module")))
    return bool(is_named) and "function_type" not in settings


def _is_keras_function(module: str | None, names: set[str]) -> bool:
    """Returns whether a function is an activation or one of `keras.ops`.

    Keras files activations under "builtins", and falls back on Python's own functions there.
    """
    if module in (None, "builtins"):
        return not any(hasattr(builtins, name) for name in names)
    is_plain = all(name.isidentifier() or name in TENSORFLOW_ACTIVATIONS for name in names)  # Keras 2 follows dots
    return is_plain and bool(_PURE_MODULE.fullmatch(str(module)))
