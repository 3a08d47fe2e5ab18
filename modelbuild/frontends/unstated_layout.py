"""A deployment file's shape that is channels-first, although the file states no format and so means NHWC."""

from collections.abc import Iterator, Sequence

from modelbuild.base.errors import ModelError
from modelbuild.frontends.request import Request
from modelbuild.frontends.source import SourceModel
from modelbuild.graph.shapes import TO_CHANNELS_LAST


def layout_hints(model: SourceModel, request: Request) -> Iterator[str]:
    """Yields advice for each input that may be such a shape, to give if the model cannot be read.

    Raises ModelError where the model's own shape proves it, since a net that flattens its input would build.
    """
    for name in request.taken_for_nhwc:
        shape, declared = request.inputs[name], model.declared(model.find(name) or name).dims
        if len(shape) != 4 or (declared is not None and len(declared) != 4):
            continue
        hint = (
            f"input_shapes is read as NHWC by default. If the shape of {name!r} is channels-first, "
            "add input_data_formats: NCHW."
        )
        # Whichever layout the source has, reading the file's shape as NCHW moves the axes in the same way.
        as_read, as_meant = (_misfits(sizes, declared) for sizes in (shape, [shape[a] for a in TO_CHANNELS_LAST]))
        if as_read and not as_meant:
            raise ModelError(f"the input {name!r} has the wrong shape for the model. {hint}")
        if as_meant < as_read or not any(isinstance(size, int) for size in (declared or ())[1:]):
            yield hint


def _misfits(shape: Sequence[int | None], declared: Sequence[int | str | None] | None) -> int:
    pairs = zip(shape[1:], (declared or ())[1:], strict=False)
    return sum(isinstance(own, int) and own != size for size, own in pairs)
