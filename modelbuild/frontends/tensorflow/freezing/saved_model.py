"""SavedModel folders. Their restore operation is read, to learn which value is whose, and never run."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError, no_signature
from modelbuild.frontends import pytorch
from modelbuild.frontends.outline import UnreadModel
from modelbuild.frontends.source import Declared
from modelbuild.frontends.tensorflow.attributes import decode_shape, type_name
from modelbuild.frontends.tensorflow.files import Message, read_saved_model
from modelbuild.frontends.tensorflow.freezing.stored import StoredModel, import_extra
from modelbuild.frontends.tensorflow.nodes import PLACEHOLDERS, VARIABLES, Library, NodeDef, TensorName, ancestors
from modelbuild.frontends.tensorflow.outline import parameters

_DEFAULT_SIGNATURE = "serving_default"
_PLUMBING = (*PLACEHOLDERS, *VARIABLES, "Const", "Identity", "IdentityN", "NoOp", "ReadVariableOp")


class _Entry(NamedTuple):
    """Describes where a checkpoint keeps a variable."""

    key: str
    part: str  # for one part of a partitioned variable: the whole's sizes, then `start,length` or `-` for each axis


def load_saved_model(source: Path, signature: str | None) -> StoredModel:
    """Loads one signature of a SavedModel, given as its folder or as the `saved_model.pb` in it."""
    file = _graph_file(source) if source.is_dir() else source
    meta_graph = _serving_graph(read_saved_model(file))
    called = _signature(meta_graph, signature)
    inputs, outputs = _ports(called.inputs), _ports(called.outputs)
    nodes = Library(meta_graph.graph_def).inline(meta_graph.graph_def.node)
    needed = {node.name for node in ancestors(nodes, [TensorName.parse(info.name).node for info in outputs.values()])}
    restored = _restored_variables(nodes, TensorName.parse(meta_graph.saver_def.restore_op_name).node)
    variables = _read_checkpoint(file.parent, {name: entry for name, entry in restored if name in needed})
    return StoredModel(meta_graph.graph_def, variables, inputs, outputs)


def unread_saved_model(source: Path, signature: str | None, obstacle: ModelError) -> UnreadModel:
    """Outlines one signature, with neither TensorFlow nor the checkpoint."""
    meta_graph = _serving_graph(read_saved_model(_graph_file(source) if source.is_dir() else source))
    called = _signature(meta_graph, signature)
    fed, made = (
        {key: Declared(decode_shape(info.tensor_shape), type_name(info.dtype)) for key, info in _ports(side).items()}
        for side in (called.inputs, called.outputs)
    )
    roots = [TensorName.parse(info.name).node for info in _ports(called.outputs).values()]
    needed = ancestors(Library(meta_graph.graph_def).inline(meta_graph.graph_def.node), roots)
    work = [node for node in needed if node.operator not in _PLUMBING]
    return UnreadModel(fed, made, [(node.name, node.operator) for node in work], parameters(needed), obstacle)


def _graph_file(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).is_file():
            return folder / name
    if advice := pytorch.advice_by_name(folder):
        raise ModelError(f"the folder holds no model in a format that modelbuild reads.{advice}")
    raise ModelError(
        "the folder holds neither a SavedModel's saved_model.pb nor a Keras model's model.weights.h5. "
        "Give a model's file or folder."
    )


def _serving_graph(saved_model: Message) -> Message:
    if not saved_model.meta_graphs:
        raise ModelError("the SavedModel holds no graph. Export it again.")
    return min(
        saved_model.meta_graphs,
        key=lambda graph: ("serve" not in graph.meta_info_def.tags, len(graph.meta_info_def.tags)),
    )


def _signature(meta_graph: Message, wanted: str | None) -> Message:
    signatures = {key: value for key, value in _by_key(meta_graph.signature_def).items() if not key.startswith("__")}
    if not signatures:
        raise ModelError("the SavedModel has no signature. Export it again with `signatures=`.")
    key = wanted or (next(iter(signatures)) if len(signatures) == 1 else _DEFAULT_SIGNATURE)
    if key not in signatures:
        raise no_signature("the SavedModel", key, signatures)
    return signatures[key]


def _by_key(entries: Message) -> dict[str, Message]:
    """Returns a protobuf map, sorted, since its order in the file is a matter of chance."""
    return {entry.key: entry.value for entry in sorted(entries, key=lambda entry: entry.key)}


def _ports(entries: Message) -> dict[str, Message]:
    """Returns a signature's tensors. Their keys will name nodes, where a colon would mean an output's number."""
    return {key.removesuffix(":0").replace(":", "_"): info for key, info in _by_key(entries).items()}


def _restored_variables(nodes: Mapping[str, NodeDef], restore: str) -> Iterator[tuple[str, _Entry]]:
    def origin(tensor: TensorName) -> TensorName:
        for _ in nodes:  # bounded, since a damaged graph may have a cycle
            if nodes[tensor.node].operator not in ("Identity", "IdentityN"):
                break
            tensor = nodes[tensor.node].inputs[tensor.port]
        return tensor

    def text(constant: TensorName, index: int) -> str:
        strings = nodes[origin(constant).node].attributes["value"].tensor.string_val
        return str(strings[min(index, len(strings) - 1)], "utf-8") if strings else ""

    try:
        for node in ancestors(nodes, [restore]):
            if node.operator in ("Assign", "AssignVariableOp"):
                variable, value = map(origin, node.inputs)
                if nodes[value.node].operator == "RestoreV2":
                    _, keys, parts = nodes[value.node].inputs
                    yield variable.node, _Entry(text(keys, value.port), text(parts, value.port))
    except (LookupError, ValueError):
        raise ModelError("the SavedModel's restore operation is damaged. Export it again.") from None


def _read_checkpoint(folder: Path, entries: Mapping[str, _Entry]) -> Arrays:
    if not entries:
        return {}
    if not (folder / "variables" / "variables.index").is_file():
        raise ModelError("the SavedModel's weights are missing: keep its `variables` folder beside it.")
    tf = import_extra("tensorflow", "Reading a SavedModel")
    try:
        checkpoint = tf.compat.v1.train.NewCheckpointReader(os.fsencode(folder / "variables" / "variables"))
        return {name: _part(checkpoint.get_tensor(entry.key), entry.part) for name, entry in entries.items()}
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        raise ModelError(f"the SavedModel's variables are damaged, or are another model's: {error}") from None


def _part(whole: Array, part: str) -> Array:
    def extent(text: str) -> slice:
        if text == "-":
            return slice(None)
        start, length = map(int, text.split(","))
        return slice(start, start + length)

    return whole[tuple(map(extent, part.split()[-1].split(":")))] if part else np.asarray(whole)
