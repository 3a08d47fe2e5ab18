"""The memory that a model's tensors need, planned from their shapes and the order of its operators."""

from collections import Counter
from collections.abc import Sequence

from modelbuild.runtime.program import Operation, TensorInfo

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_CLAMPS = ("Relu", "Clip")  # which become the bounds of the integer kernel before them


def most_alive(operations: Sequence[Operation], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> int:
    """Returns the most bytes at once. A tensor lives from its producer to its last consumer, an output to the end."""
    held = _held_quantized(operations, outputs)
    steps = [
        ([held[name].name if name in held else name for name in op.inputs], [held.get(t.name, t) for t in op.outputs])
        for op in operations
    ]
    consumers = Counter(name for read, _ in steps for name in read)
    consumers.update(tensor.name for tensor in outputs)
    sizes = {tensor.name: tensor.nbytes for tensor in inputs}
    alive = most = sum(sizes.values())
    for read, results in steps:
        written = {tensor.name: tensor.nbytes for tensor in results if tensor.name not in sizes}
        sizes |= written
        alive += sum(written.values())
        most = max(most, alive)
        consumers.subtract(read)
        alive -= sum(sizes.pop(name, 0) for name in (*read, *written) if not consumers[name])
    return most


def _held_quantized(operations: Sequence[Operation], outputs: Sequence[TensorInfo]) -> dict[str, TensorInfo]:
    """Maps each float of a QDQ graph that never exists to the quantized tensor that does.

    A runtime makes one integer kernel of an operator and the DequantizeLinear and QuantizeLinear nodes around it.
    """
    tensors = {tensor.name: tensor for operation in operations for tensor in operation.outputs}
    returned = {tensor.name for tensor in outputs}
    consumers: dict[str, list[Operation]] = {name: [] for name in tensors if name not in returned}
    for operation in operations:
        for name in consumers.keys() & set(operation.inputs):
            consumers[name].append(operation)
    held: dict[str, TensorInfo] = {}
    for name, readers in reversed(consumers.items()):
        if len(readers) == 1 and readers[0].type in (_QUANTIZE, *_CLAMPS) and tensors[name].dtype == "float32":
            result = held.get(readers[0].outputs[0].name, readers[0].outputs[0])
            if "int" in result.dtype:
                held[name] = result
    for operation in operations:
        if operation.type == _DEQUANTIZE and operation.inputs and operation.inputs[0] in tensors:
            name = operation.outputs[0].name
            if name in consumers and all(t.name in held for reader in consumers[name] for t in reader.outputs):
                held.setdefault(name, tensors[operation.inputs[0]])
    return held
