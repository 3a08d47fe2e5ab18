"""Running a model's layers in file order. Importing the kernels' modules fills their table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.errors import ModelError
from modelbuild.runtime.program import Operation, TensorInfo, require_inputs
from modelbuild.targets.barracuda import costs
from modelbuild.targets.barracuda.model import Activation, BarracudaModel, Layer, Type
from modelbuild.targets.barracuda.simulator import activations, arithmetic, linear, movement, spatial  # noqa: F401
from modelbuild.targets.barracuda.simulator.axes import bounded, compact, spread, widen
from modelbuild.targets.barracuda.simulator.loading import prepare
from modelbuild.targets.barracuda.simulator.sizing import blank, blank_result, stand_ins
from modelbuild.targets.barracuda.simulator.table import KERNELS


class Worker:
    """A loaded `.nn` file."""

    def __init__(self, model: BarracudaModel) -> None:
        self.model = model
        self.layers = prepare(model)
        self._declared = {**model.inputs, **{memory.input: memory.shape for memory in model.memories}}

    @property
    def description(self) -> str:
        return f"Barracuda, file version {self.model.version}, {'fp16' if self.model.half else 'fp32'} weights"

    @property
    def inputs(self) -> Sequence[TensorInfo]:
        return [TensorInfo(name, _declared_shape(shape, dynamic=-1)) for name, shape in self.model.inputs.items()]

    @property
    def outputs(self) -> Sequence[TensorInfo]:
        return [self._result(name) for name in self.model.outputs]

    @property
    def memories(self) -> Sequence[tuple[TensorInfo, TensorInfo]]:
        return [
            (TensorInfo(memory.input, _declared_shape(memory.shape, dynamic=1)), self._result(memory.output))
            for memory in self.model.memories
        ]

    @cached_property
    def shapes(self) -> Mapping[str, Shape]:
        """The shape of every tensor, with a dynamic batch of 1."""
        try:
            return self._shapes(batch=1)
        except ModelError:
            # Some of ML-Agents' files run only with several agents, as Barracuda guesses ranks from sizes.
            two, three = self._shapes(batch=2), self._shapes(batch=3)
            return {name: tuple(2 * a - b for a, b in zip(two[name], three[name], strict=False)) for name in two}

    def operations(self) -> Sequence[Operation]:
        return [
            Operation(
                name=layer.name,
                type=layer.kind,
                inputs=tuple(layer.inputs),
                outputs=(TensorInfo(layer.name, self.shapes[layer.name]),),
                macs=_multiply_adds(layer, self.shapes),
                weight_bytes=sum(dataset.values.nbytes for dataset in layer.datasets),
                cost=costs.cost(layer, [self.shapes[name] for name in layer.inputs], self.shapes[layer.name]),
                cost_unit=costs.UNIT,
            )
            for layer in self.layers
        ]

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        wanted = dict.fromkeys(self.model.results)
        found = {name: tensor for name, tensor in self._execute(feeds) if name in wanted}
        return {name: found[name].copy() for name in wanted}

    def trace(self, feeds: Mapping[str, Array]) -> Arrays:
        return dict(self._execute(feeds))

    @property
    def _has_dynamic_batch(self) -> bool:
        return any(-1 in tensor.shape for tensor in self.inputs)

    @cached_property
    def _doubled_shapes(self) -> Mapping[str, Shape]:
        return self._shapes(batch=2) if self._has_dynamic_batch else self.shapes

    def _result(self, name: str) -> TensorInfo:
        sizes = zip(self.shapes[name], self._doubled_shapes[name], strict=False)
        return TensorInfo(name, tuple(size if size == doubled else -1 for size, doubled in sizes))

    def _shapes(self, batch: int) -> dict[str, Shape]:
        shapes = dict(self.model.inputs)
        joined = {name for layer in self.layers if layer.type is Type.Concat for name in layer.inputs}
        for memory in self.model.memories:
            if memory.input in joined and self._has_dynamic_batch:  # it is declared for one item, and cannot broadcast
                shapes[memory.input] = (-1, *_declared_shape(memory.shape, dynamic=1)[1:])
        feeds = {name: blank(_declared_shape(shape, dynamic=batch)) for name, shape in shapes.items()}
        return {name: tensor.shape for name, tensor in self._execute(feeds, sizing=True)}

    def _execute(self, feeds: Mapping[str, Array], *, sizing: bool = False) -> Iterator[tuple[str, Array]]:
        """Yields each input and each layer's result. A tensor is let go after its last use."""
        tensors = self._fed(feeds)
        yield from ((name, tensor.reshape(compact(tensor.shape))) for name, tensor in tensors.items())
        last_consumer = {name: layer for layer in self.layers for name in layer.inputs}
        for layer in self.layers:
            operands = [tensors[name] for name in layer.inputs]
            result = tensors[layer.name] = _evaluate(layer, operands, sizing=sizing)
            yield layer.name, result.reshape(compact(result.shape))
            for name in layer.inputs:
                if last_consumer[name] is layer:
                    tensors.pop(name, None)

    def _fed(self, feeds: Mapping[str, Array]) -> Arrays:
        read = {*self.model.results, *(name for layer in self.layers for name in layer.inputs)}
        require_inputs(feeds, self._declared, optional=self._declared.keys() - (self.model.inputs.keys() & read))
        tensors = {name: widen(np.asarray(value, np.float32)) for name, value in feeds.items()}
        zeros = {each.input: widen(blank(_declared_shape(each.shape, dynamic=1))) for each in self.model.memories}
        return zeros | tensors


def _declared_shape(shape: Shape, *, dynamic: int) -> Shape:
    """Replaces the first size below 1, the batch, with `dynamic`. Any other is 1, as Barracuda reads it."""
    sizes = spread(shape)
    batch = next((axis for axis, size in enumerate(sizes) if size < 1), None)
    return compact(tuple(dynamic if axis == batch else max(size, 1) for axis, size in enumerate(sizes)))


def _evaluate(layer: Layer, inputs: list[Array], *, sizing: bool) -> Array:
    try:
        with np.errstate(all="ignore"):
            # Weights need not be aligned in a version 16 file, and BLAS needs them to be.
            datasets = [widen(np.require(dataset.values, np.float32, "A")) for dataset in layer.datasets]
            if sizing and (unmade := blank_result(layer, [*inputs, *datasets])) is not None:
                return unmade
            result = widen(KERNELS[layer.type](layer, *(stand_ins(layer, inputs) if sizing else inputs), *datasets))
            if layer.type is not Type.Activation and layer.activation is not Activation.Identity:
                # Whether Barracuda fuses the activation or splits it off, it has no parameters.
                result = activations.activate(Layer(layer.name, Type.Activation, activation=layer.activation), result)
        bounded(result.shape)
        return result.astype(np.float32, copy=False)
    except ModelError as error:
        raise ModelError(f"{layer.kind} {layer.name!r} cannot be run: {error}") from error
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:  # where Barracuda asserts or throws
        shapes = [list(compact(tensor.shape)) for tensor in inputs]
        raise ModelError(
            f"{layer.kind} {layer.name!r} cannot be run: the fields and {len(layer.datasets)} datasets "
            f"do not fit inputs of shapes {shapes}"
        ) from error


def _multiply_adds(layer: Layer, shapes: Mapping[str, Shape]) -> int:
    if not layer.inputs:
        return 0
    result = shapes[layer.name]
    if layer.type is Type.MatMul:
        columns_axis = -1 if not layer.pool or layer.pool[0] == 2 else -2
        return math.prod(result) * shapes[layer.inputs[0]][columns_axis]
    positions = {
        Type.Dense: result[:1],
        Type.Dense3: (result[0], result[-1]),
        Type.Conv2D: result[:-1],
        Type.DepthwiseConv2D: result[:-1],
        Type.Conv2DTrans: shapes[layer.inputs[0]][:-1],
    }
    return math.prod(positions[layer.type]) * layer.datasets[0].values.size if layer.type in positions else 0
