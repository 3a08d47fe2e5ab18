"""Operators that choose entries by their values, as the tails of detectors do."""

from collections.abc import Sequence

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.formats.tflite.model import Tensor
from modelbuild.frontends.table import number
from modelbuild.frontends.tensorflow.readers.table import reads as tensorflow_readers
from modelbuild.frontends.tflite.readers.table import reads
from modelbuild.frontends.tflite.tensors import element
from modelbuild.graph import Builder, Value, selection
from modelbuild.graph.decompositions import cut, split_evenly, squeeze, unsqueeze
from modelbuild.graph.indexing import counted, flat
from modelbuild.graph.shapes import shown, with_size

reads.allow_padding("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TOPK_V2", "UNIQUE")


@reads("TOPK_V2")
def top_k(g: Builder, x: Value, k: Value, *, output_tensors: Sequence[Tensor]) -> Sequence[Value]:
    return tensorflow_readers.read(g, "TopKV2", [x, k], {"index_type": element(output_tensors[1])})


@reads("UNIQUE")
def unique(g: Builder, x: Value, *, idx_out_type: str) -> Sequence[Value]:
    return tensorflow_readers.read(g, "Unique", [x], {"out_idx": idx_out_type.lower()})[:2]


@reads("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppression(g: Builder, boxes: Value, scores: Value, most: Value, iou: Value, *others: Value) -> Sequence[Value]:
    """Unlike TensorFlow, always pads its results, and drops a box whose overlap equals the threshold."""
    operands = [boxes, scores, most, g.constant(_just_below(number(iou))), *others]
    return tensorflow_readers.read(g, "NonMaxSuppressionV5", operands, {"pad_to_max_output_size": True})


@reads("TFLite_Detection_PostProcess")
def ssd_tail(
    g: Builder,
    codes: Value,
    scores: Value,
    anchors: Value,
    *,
    num_classes: int,
    max_detections: int,
    nms_iou_threshold: float,
    nms_score_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
    **for_the_converter: object,
) -> list[Value]:
    """Decodes an SSD's boxes and keeps the best. Gives corners, classes and scores, padded with zeros, and a count."""
    unknown = [name for name in for_the_converter if not name.startswith("_")]
    require(not unknown, lambda: f"the attribute {unknown[0]!r} is not supported")
    fits = codes.rank == scores.rank == 3 and codes.dims[:2] == scores.dims[:2] == (1, anchors.dims[0])
    require(fits, f"boxes of {shown(codes.dims)} and scores of {shown(scores.dims)} are not one image's, by anchor")
    background = scores.dims[2] - num_classes
    require(background in (0, 1), f"there are scores for {scores.dims[2]} classes, expected {num_classes} or one more")
    boxes = _decoded(g, cut(g, codes, 2, 0, 4), anchors, np.array([y_scale, x_scale, h_scale, w_scale]))
    scores = squeeze(g, cut(g, scores, 2, background, scores.dims[2]), [0])

    def suppressed(by_class: Value, most: int) -> tuple[Value, Value, Value]:
        thresholds = {"iou_threshold": nms_iou_threshold, "score_threshold": _just_below(nms_score_threshold)}
        by_class = unsqueeze(g, g.Transpose(by_class, perm=(1, 0)), [0])
        rows, count = selection.non_max_suppression(g, boxes, by_class, max_boxes=most, **thresholds)
        return flat(g, cut(g, rows, 1, 1, 2)), flat(g, cut(g, rows, 1, 2, 3)), count

    if use_regular_nms:  # each class on its own, and then the best of them all
        classes, picks, count = suppressed(scores, min(detections_per_class, max_detections))
        kept = g.Gather(flat(g, scores), g.Add(g.Mul(picks, num_classes), classes), axis=0)
        kept = g.Where(g.Less(counted(kept.dims), count), kept, selection.LOWEST)
        kept, order = selection.top_k(g, kept, min(max_detections, kept.size))
        classes, picks = g.Gather(classes, order, axis=0), g.Gather(picks, order, axis=0)
        count = filled = g.Min(count, max_detections)
    else:  # each box by its best class; a kept box is then listed once for each of its best few
        _, picks, count = suppressed(g.ReduceMax(scores, axes=[1]), max_detections)
        kept, classes = selection.top_k(g, g.Gather(scores, picks, axis=0), max_classes_per_detection)
        picks = g.Tile(unsqueeze(g, picks, [1]), repeats=(1, max_classes_per_detection))
        filled = g.Mul(count, max_classes_per_detection)
    corners = g.Gather(squeeze(g, boxes, [0]), flat(g, picks), axis=0)
    results = corners, flat(g, g.Cast(classes, to=np.float32)), flat(g, kept)
    size = max_detections * max_classes_per_detection
    padded = [unsqueeze(g, _padded(g, result, filled, size), [0]) for result in results]
    return [*padded, flat(g, g.Cast(count, to=np.float32))]


def _decoded(g: Builder, codes: Value, anchors: Value, scales: Array) -> Value:
    """Returns each box's corners, from its centre and the logarithm of its sizes relative to its anchor's."""
    offsets, growths = split_evenly(g, g.Div(codes, scales), 2, 2)
    centres, sizes = split_evenly(g, anchors, 1, 2)
    centres, halves = g.Add(g.Mul(offsets, sizes), centres), g.Mul(g.Exp(growths), g.Mul(sizes, 0.5))
    return g.Concat(g.Sub(centres, halves), g.Add(centres, halves), axis=2)


def _padded(g: Builder, rows: Value, count: Value, size: int) -> Value:
    """Returns the first `count` rows, and then zeros up to `size` rows."""
    ranks = counted((rows.dims[0], *[1] * (rows.rank - 1)))
    pads = with_size((0,) * 2 * rows.rank, rows.rank, size - rows.dims[0])
    return g.Pad(g.Where(g.Less(ranks, count), rows, 0.0), pads=pads)


def _just_below(threshold: float) -> float:
    """Returns the number that a float32 exceeds exactly when it reaches `threshold`. Runtimes flush subnormals."""
    below = np.nextafter(np.float32(threshold), np.float32(-np.inf))
    return float(below if threshold else -np.finfo(np.float32).tiny)
