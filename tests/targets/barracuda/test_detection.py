"""Ranking, suppression and sampling, on every release. Barracuda's own TopK drops equal values, so none is native."""

import numpy as np
import pytest

from modelbuild.graph import selection
from tests.support.barracuda import assert_converts, every_setting
from tests.support.graphs import graph_of, weights

TIES = np.float32([[1, -np.inf, 3, 1, -np.inf, 3, np.inf, 0, -2, 1]])
BOXES = np.round(2 * weights(1, 10, 4))


def suppressed(g, boxes, scores):
    return selection.non_max_suppression(g, boxes, scores, max_boxes=8, iou_threshold=0.125)


MODELS = {
    "top k": (lambda g, x: selection.top_k(g, x, 10), {"x": TIES}),
    "suppression": (suppressed, {"boxes": BOXES, "scores": np.stack([TIES, -TIES], 1)}),
    "warp": (lambda g, x, grid: g.GridSample(x, grid), {"x": weights(2, 3, 4, 5), "grid": weights(2, 3, 3, 2)}),
    "computed kernel": (lambda g, x, w: g.Conv(x, w, weights(2)), {"x": weights(1, 3, 4, 5), "w": weights(2, 3, 2, 2)}),
}


@every_setting
@pytest.mark.parametrize("name", MODELS)
def test_it_converts(name, options):
    body, feeds = MODELS[name]
    assert_converts(graph_of(body, **{name: x.shape for name, x in feeds.items()}), feeds, **options)


def test_the_positions_in_a_long_mask_take_room_in_proportion_to_it():
    converted = assert_converts(graph_of(lambda g, x: g.NonZero(g.Greater(x, 1.0)), x=(5000,)))
    assert len(converted.content) < 30 * 5000
