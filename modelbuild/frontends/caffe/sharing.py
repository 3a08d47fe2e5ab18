"""Which of a caffemodel's blobs each layer gets, where layers share parameters by name."""

from collections.abc import Mapping, Sequence

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.frontends.caffe.prototxt import last
from modelbuild.frontends.dataflow import SourceNode


def shared_weights(steps: Sequence[SourceNode], stored: Mapping[str, list[Array]]) -> dict[str, list[Array]]:
    """Give each layer its blobs, by layer name.

    Parameters of one name are one array in Caffe. It loads the caffemodel's layers in the file's order, so all who
    share a parameter get the last copy of it, and a layer whose parameters are all shared need not be in the file.
    """
    names = {step.name: _parameter_names(step) for step in reversed(steps)}
    latest: dict[str, Array] = {}
    for layer, blobs in stored.items():
        for name, blob in zip(names.get(layer, ()), blobs, strict=False):
            if name and blob.size != latest.get(name, blob).size:
                raise ModelError(
                    f"the layer {layer!r} has {blob.size} numbers for the shared parameter {name!r}, expected "
                    f"{latest[name].size} as in the layers before it. Give the caffemodel of this prototxt."
                )
            latest[name] = blob
    latest.pop("", None)
    weights = {layer: list(stored.get(layer, ())) for layer in names}
    for layer, blobs in weights.items():
        for index, name in enumerate(names[layer]):
            if name in latest and index < len(blobs):
                blobs[index] = latest[name].reshape(blobs[index].shape)  # PERMISSIVE sharing lets the shapes differ
            elif name in latest and index == len(blobs):
                blobs.append(latest[name])
    return weights


def _parameter_names(step: SourceNode) -> list[str]:
    """The old form of a layer lists bare names. An empty name shares nothing."""
    specs = step.definition.get("param", ())
    return [str(last(spec, "name", "") if isinstance(spec, dict) else spec) for spec in specs]
