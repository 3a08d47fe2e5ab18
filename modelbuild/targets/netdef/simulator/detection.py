"""The two operators of Caffe's SSD. modelbuild emits neither, but MACE's own converter does."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.targets.netdef.simulator.context import Floats, KernelContext, kernel


@kernel("PriorBox")
def prior_box(
    op: KernelContext,
    features: Array,
    image: Array,
    *,
    min_size: Floats,
    aspect_ratio: Floats,
    variance: Floats,
    max_size: Floats = (),
    clip: int = 0,
    offset: float = 0.5,
    step_h: float = 0.0,
    step_w: float = 0.0,
) -> Array:
    cells, pixels = np.array(op.image(features).shape[2:0:-1]), np.array(op.image(image).shape[2:0:-1])
    pitch = np.array([step_w, step_h]) if min(step_w, step_h) > 1e-6 else pixels / cells
    sizes = []
    for index, least in enumerate(min_size):
        sizes.append((least, least))
        sizes += [((least * most) ** 0.5,) * 2 for most in max_size[index : index + 1]]
        sizes += [(least * ratio**0.5, least / ratio**0.5) for ratio in aspect_ratio if abs(ratio - 1) >= 1e-6]
    centres = (np.stack(np.meshgrid(*map(np.arange, cells)), -1)[:, :, None] + offset) * pitch
    corners = np.concatenate([(centres + side * np.array(sizes) / 2) / pixels for side in (-1, 1)], -1).reshape(-1)
    return np.stack([np.clip(corners, 0, 1) if clip else corners, np.resize(variance, corners.size)])[None]


@kernel("DetectionOutput")
def detection_output(
    op: KernelContext,
    offsets: Array,
    confidences: Array,
    priors: Array,
    *,
    num_classes: int = 1,
    nms_threshold: float = 0.3,
    nms_top_k: int = 100,
    keep_top_k: int = 100,
    confidence_threshold: float = 0.05,
) -> Array:
    corners, variances = priors.reshape(2, -1, 4)
    shifts, sizes = offsets.reshape(-1, 4) * variances, corners[:, 2:] - corners[:, :2]
    centres, halves = corners[:, :2] + sizes * (0.5 + shifts[:, :2]), sizes * np.exp(shifts[:, 2:]) / 2
    boxes = np.concatenate([centres - halves, centres + halves], 1)
    rows = []
    for label, scores in enumerate(confidences.reshape(-1, num_classes).T[1:], 1):
        kept: list[int] = []
        for index in np.argsort(-scores)[:nms_top_k]:
            if (
                scores[index] > confidence_threshold
                and not (_overlaps(boxes[index], boxes[kept]) > nms_threshold).any()
            ):
                kept.append(index)
        rows += [(0, label, scores[index], *boxes[index]) for index in kept]
    return np.array(sorted(rows, key=lambda row: -row[2])[:keep_top_k]).reshape(1, 1, -1, 7)


def _overlaps(box: Array, others: Array) -> Array:
    """Computes intersection over union."""
    shared = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0).prod(1)
    return np.asarray(shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared))
