"""Emitters of the operators that work along axes."""

from modelbuild.base.arrays import Shape
from modelbuild.graph import Value
from modelbuild.targets.litert.emitter.subgraph import SubgraphBuilder, TensorDef, emits

_REDUCTIONS = {
    "ReduceMean": "MEAN",
    "ReduceSum": "SUM",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMin": "REDUCE_MIN",
    "ReduceProd": "REDUCE_PROD",
}


@emits(*_REDUCTIONS)
def reduction(net: SubgraphBuilder, x: Value, *, axes: Shape) -> TensorDef:
    return net.add(_REDUCTIONS[net.node.op_type], x, axes, keep_dims=True)


@emits("ArgMax", "ArgMin")
def extreme_index(net: SubgraphBuilder, x: Value, *, axis: int, select_last_index: bool) -> TensorDef:
    name = "ARG_MAX" if net.node.op_type == "ArgMax" else "ARG_MIN"
    index_type = net.held_type(net.node.result.element).name.upper()
    return net.reshaped(net.add(name, x, [axis], dims=x.dims[:axis] + x.dims[axis + 1 :], output_type=index_type))


@emits("Softmax")
def softmax(net: SubgraphBuilder, x: Value, *, axis: int) -> TensorDef:
    return net.add("SOFTMAX", x, beta=1.0)


@emits("CumSum")
def cumulative_sum(net: SubgraphBuilder, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> TensorDef:
    return net.add("CUMSUM", x, [axis], exclusive=exclusive, reverse=reverse)


@emits("Multinomial")
def multinomial(net: SubgraphBuilder, logits: Value, *, sample_size: int, seed: int) -> TensorDef:
    return net.add("MULTINOMIAL", logits, net.scalar(sample_size, "int32"), seed=seed)
