"""TensorArray and TensorList: the lists that loops read and write. Their indices are known, so they leave no trace."""

from dataclasses import replace

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.base.frozen import frozen
from modelbuild.base.limits import MAX_NODES
from modelbuild.frontends.tensorflow.attributes import PartialShape
from modelbuild.frontends.tensorflow.readers.table import integer, reads, vector
from modelbuild.graph import Builder, Value, batches, core_type, decompositions


@frozen
class TensorList:
    """Holds a list at one moment. For a TensorArray it is the `flow` tensor, which orders reads after writes."""

    items: tuple[Value | None, ...]  # None for one that was never written, which reads as zeros
    dtype: str
    can_grow: bool = False

    def written(self, index: int, item: Value, *, can_grow: bool = False) -> "TensorList":
        limit = MAX_NODES if can_grow or self.can_grow else len(self.items)
        require(0 <= index < limit, f"index {index} is outside a list of {len(self.items)}")
        items = self.items + (None,) * (index - len(self.items))
        return replace(self, items=(*items[:index], item, *items[index + 1 :]))

    def read(self, g: Builder, index: int, item_shape: Value | None = None) -> Value:
        require(0 <= index < len(self.items), f"index {index} is outside a list of {len(self.items)}")
        if (item := self.items[index]) is not None:
            return item
        return decompositions.broadcast_to(g, g.constant(0, core_type(self.dtype)), self._item_dims(item_shape))

    def _item_dims(self, declared: Value | None) -> Shape:
        if like := next((item for item in self.items if item is not None), None):
            return like.dims
        if declared is None:
            raise ModelError("the list is read, but nothing was written to it")
        return batches.sizes_in(declared)


def _unwritten(size: Value, dtype: str, *, can_grow: bool = False) -> TensorList:
    require(0 <= integer(size) <= MAX_NODES, f"a list of {integer(size)} is past the limit of {MAX_NODES:,}")
    return TensorList((None,) * integer(size), dtype, can_grow)


def _stacked(g: Builder, items: TensorList, indices: Shape | range, item_shape: Value | None = None) -> Value:
    return decompositions.stack(g, [items.read(g, index, item_shape) for index in indices], 0)


def _rows(g: Builder, x: Value) -> list[Value]:
    """Unstacks a sequence. A Transpose that only brings time to the front is skipped."""
    moved = x.made_by("Transpose")
    if moved and list(others := moved.attrs["perm"][1:]) == sorted(others):
        return decompositions.unstack(g, moved.operands[0], moved.attrs["perm"][0])
    return decompositions.unstack(g, x, 0)


@reads("TensorArrayV3")
def array(
    g: Builder,
    size: Value,
    *,
    dtype: str,
    dynamic_size: bool = False,
    # These four only let TensorFlow check a graph and free memory.
    element_shape: PartialShape = None,
    identical_element_shapes: bool = False,
    clear_after_read: bool = True,
    tensor_array_name: str = "",
) -> tuple[TensorList, TensorList]:
    empty = _unwritten(size, dtype, can_grow=dynamic_size)
    return empty, empty


@reads("TensorArrayWriteV3")
def array_write(g: Builder, handle: TensorList, index: Value, item: Value, flow: TensorList) -> TensorList:
    return flow.written(integer(index), item)


@reads("TensorArrayReadV3")
def array_read(g: Builder, handle: TensorList, index: Value, flow: TensorList) -> Value:
    return flow.read(g, integer(index))


@reads("TensorArrayScatterV3")
def array_scatter(g: Builder, handle: TensorList, indices: Value, rows: Value, flow: TensorList) -> TensorList:
    for index, row in zip(vector(indices), _rows(g, rows), strict=True):
        flow = flow.written(index, row)
    return flow


@reads("TensorArrayGatherV3")
def array_gather(
    g: Builder, handle: TensorList, indices: Value, flow: TensorList, *, element_shape: PartialShape = None
) -> Value:
    return _stacked(g, flow, vector(indices))


@reads("TensorArraySizeV3")
def array_size(g: Builder, handle: TensorList, flow: TensorList) -> Value:
    return length(g, flow)


@reads("TensorListReserve")
def reserve(g: Builder, item_shape: Value, size: Value, *, element_dtype: str) -> TensorList:
    return _unwritten(size, element_dtype)


@reads("EmptyTensorList")
def empty(g: Builder, item_shape: Value, capacity: Value, *, element_dtype: str) -> TensorList:
    return TensorList((), element_dtype)


@reads("TensorListFromTensor")
def from_tensor(g: Builder, x: Value, item_shape: Value, *, element_dtype: str) -> TensorList:
    return TensorList(tuple(_rows(g, x)), element_dtype)


@reads("TensorListGetItem")
def get_item(g: Builder, items: TensorList, index: Value, item_shape: Value) -> Value:
    return items.read(g, integer(index), item_shape)


@reads("TensorListSetItem")
def set_item(
    g: Builder,
    items: TensorList,
    index: Value,
    item: Value,
    *,
    resize_if_index_out_of_bounds: bool = False,
) -> TensorList:
    return items.written(integer(index), item, can_grow=resize_if_index_out_of_bounds)


@reads("TensorListPushBack")
def push_back(g: Builder, items: TensorList, item: Value) -> TensorList:
    return items.written(len(items.items), item, can_grow=True)


@reads("TensorListStack")
def stack(g: Builder, items: TensorList, item_shape: Value, *, num_elements: int = -1) -> Value:
    """Stacks a list. `num_elements` repeats the length that the model was traced with, which `inputs` may override."""
    return _stacked(g, items, range(len(items.items)), item_shape)


@reads("TensorListGather")
def gather(g: Builder, items: TensorList, indices: Value, item_shape: Value) -> Value:
    return _stacked(g, items, vector(indices), item_shape)


@reads("TensorListLength")
def length(g: Builder, items: TensorList) -> Value:
    return g.constant(len(items.items), np.int32)
