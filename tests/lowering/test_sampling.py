"""Detection and sampling operators, as they are read and as they are rewritten, against onnxruntime on the source."""

from itertools import product

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.fusion.passes import fuse
from modelbuild.graph import Builder, sampling, selection
from modelbuild.lowering.legalization import expand, lower_nodes
from modelbuild.lowering.onnx_rules import legalize_for_onnxruntime
from modelbuild.lowering.rewrites import ranking
from tests.support.graphs import assert_close, feeds_for, graph_of, ops, run_graph, weights
from tests.support.sources import onnx_file, read, reference

REWRITTEN = (
    *("AntialiasedResize", "Col2Im", "Conv", "ConvTranspose", "DeformConv", "GridSample", "MaxPoolWithIndices"),
    *("MaxUnpool", "NonMaxSuppression", "NonZero", "RoiAlign", "TopK"),
)
BOXES = np.float32([[1, 2, 9, 7], [-9, -4, 30, 25], [3, 3, 3.5, 3.2], [8, 9, 2, 1], [-90, 0, 400, 6], [4, 4, 4, 4]])


def with_ties(feeds):
    pool = np.float32([-np.inf, selection.LOWEST, -2, -1, 0, 0.5, 3, np.inf])
    return {name: np.random.default_rng(0).choice(pool, x.shape) for name, x in feeds.items()}


def rounded(feeds):
    return {name: np.round(x) for name, x in feeds.items()}


def grid_samples():
    for mode, padding, corners in product(("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)):
        node = f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, grid)'
        yield f"(float[2,3,4,5] x, float[2,6,7,2] grid) => (y) {{ {node} }}", {}, dict
        if mode != "cubic":
            yield f"(float[1,2,3,2,5] x, float[1,2,3,4,3] grid) => (y) {{ {node} }}", {}, dict


def roi_aligns():
    for (mode, ratio), coordinates in product([("avg", 0), ("avg", 2), ("max", 1)], ("", "output_")):
        form = f'mode="{mode}", sampling_ratio={ratio}, coordinate_transformation_mode="{coordinates}half_pixel"'
        node = f"y = RoiAlign<{form}, output_height=2, output_width=3, spatial_scale=0.7>(x, boxes, images)"
        text = f"(float[2,3,8,9] x, float[6,4] boxes) => (y) {{ {node} }}"
        yield text, {"images": [0, 1, 1, 0, 1, 0]}, lambda feeds: feeds | {"boxes": BOXES}


def resizes():
    text = "(float[1,2,15,20] x) => (y) {{ y = Resize<{}>(x, {}) }}".format
    for mode, outside in product(("linear", "cubic"), (0, 1)):
        form = f'mode="{mode}", antialias=1, exclude_outside={outside}'
        yield text(form, '"", "", sizes'), {"sizes": [1, 2, 4, 27]}, dict
        form += ', coordinate_transformation_mode="asymmetric"'
        yield text(form, '"", scales'), {"scales": np.float32([1, 1, 0.7, 0.33])}, dict
    for mode in ("nearest", "linear", "cubic"):
        form = f'mode="{mode}", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0'
        roi = np.float32([0, 0, 0.21, -0.13, 1, 1, 1.17, 0.83])
        yield text(form, 'roi, "", sizes'), {"roi": roi, "sizes": [1, 2, 6, 7]}, dict
        form = f'mode="{mode}", keep_aspect_ratio_policy="not_larger", axes=[2, 3]'
        yield text(form, '"", "", sizes'), {"sizes": [9, 9]}, dict
    crop = 'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, roi, "", sizes)'
    yield f"(float[1,2,15,20] x, float[8] roi) => (y) {{ {crop} }}", {"sizes": [1, 2, 6, 7]}, lambda f: f | {"roi": roi}


def pools():
    windows = {
        "2,3,6,8": "kernel_shape=[2,2], strides=[2,2]",
        "1,2,7,8": "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1",
        "1,2,7,7": "kernel_shape=[2,3], strides=[3,1], dilations=[2,2], pads=[1,2,0,1]",
        "2,2,9": "kernel_shape=[3], strides=[2]",
        "1,2,4,5,4": "kernel_shape=[2,2,2], strides=[2,2,1]",
    }
    for dims, window in windows.items():
        yield f"(float[{dims}] x) => (y, at) {{ y, at = MaxPool<{window}, storage_order=1>(x) }}", {}, rounded
        yield (
            f"""(float[{dims}] x) => (y, at) {{
                p, at = MaxPool<{window}>(x)  ramp = CumSum(p, last)  shape = Shape(x)
                y = MaxUnpool<kernel_shape={[1] * (dims.count(",") - 1)}>(ramp, at, shape) }}""",
            {"last": -1},
            rounded,
        )
    unpool = "y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(x, at)"
    at = np.array([[[[15, 3], [0, 6]]]])
    yield f"(float[1,1,2,2] x, int64[1,1,2,2] at) => (y) {{ {unpool} }}", {}, lambda feeds: feeds | {"at": at}


def convolutions():
    window = "strides=[2,1], pads=[1,0,2,1], dilations=[1,2], group=2"
    bodies = {
        "float[N,4,6,7] x, float[6,2,3,2] w, float[6] b": f"Conv<{window}>(x, w, b)",
        "float[1,2,4,3,4] x, float[2,2,2,1,3] w": "Conv(x, w)",
        "float[N,4,3,4] x, float[4,3,3,2] w, float[6] b": f"ConvTranspose<{window}, output_padding=[1,0]>(x, w, b)",
        "float[1,2,5] x, float[2,3,2] w": "ConvTranspose<strides=[3], output_padding=[2]>(x, w)",
        "float[2,4,6,7] x, float[2,24,4,6] o, float[2,12,4,6] m": f"DeformConv<{window}, offset_group=2>(x,k,o,c,m)",
        "float[1,2,5,5] x, float[3,2,2,2] w, float[1,8,4,4] o": "DeformConv(x, w, o)",
        "float[N,12,24] x": "Col2Im<strides=[2,1], pads=[1,0,2,1], dilations=[1,2]>(x, image, block)",
        "float[1,8,12] x": "Col2Im<strides=[1,2,1]>(x, volume, cube)",
    }
    constants = {"k": weights(6, 2, 3, 2), "c": weights(6), "image": [6, 7], "block": [3, 2]}
    constants |= {"volume": [3, 5, 3], "cube": [2, 2, 1]}
    return ((f"({inputs}) => (y) {{ y = {node} }}", constants, dict) for inputs, node in bodies.items())


def top_ks():
    for (dims, axis), largest in product([("N,30", 1), ("12,2,3", 0), ("12", -1)], (0, 1)):
        text = f"(float[{dims}] x) => (y, at) {{ y, at = TopK<axis={axis}, largest={largest}>(x, k) }}"
        yield text, {"k": [12]}, with_ties
    yield "(uint8[2,9] x) => (y, at) { y, at = TopK(x, k) }", {"k": [4]}, dict
    yield "(float[2,4] x) => (y) { v, at = TopK(c, k)  y = Add(x, v) }", {"k": [4], "c": weights(2, 7)}, dict


MODELS = {
    f"{kind.__name__}{number}": model
    for kind in (grid_samples, roi_aligns, resizes, pools, convolutions, top_ks)
    for number, model in enumerate(kind())
}


def loaded(folder, text, constants, prepare):
    """A model's core graph, inputs for it, and onnxruntime's outputs from the source."""
    path = onnx_file(folder, text, 20, **constants)
    graph = read(path)
    feeds = prepare(feeds_for(graph))
    return graph, feeds, reference("onnx", path, list(feeds), [value.label for value in graph.fetches]).run(feeds)


def rewritten(graph):
    for _ in range(2):  # a rewrite may use another of them
        graph = expand(graph, *REWRITTEN, runtime="it")
    return graph


@pytest.mark.parametrize("name", MODELS)
def test_it_is_read_and_rewritten_exactly(name, tmp_path):
    graph, feeds, wanted = loaded(tmp_path, *MODELS[name])
    assert_close(run_graph(legalize_for_onnxruntime(graph, 20), feeds), wanted)
    assert set(ops(rewritten(graph))).isdisjoint(REWRITTEN)
    assert_close(run_graph(graph, feeds), wanted)


def test_indices_that_nothing_reads_leave_a_plain_pool_with_its_dynamic_batch(tmp_path):
    graph = read(onnx_file(tmp_path, "(float[N,2,4,4] x) => (y) { y, at = MaxPool<kernel_shape=[2,2]>(x) }"))
    assert (ops(graph), graph.fetches[0].dims) == (["MaxPool"], (-1, 2, 3, 3))


def suppression_graph(batch=2, classes=3, count=40, **attrs):
    attrs = {"max_boxes": 9, "iou_threshold": 0.25, "score_threshold": 0} | attrs
    shapes = {"boxes": (batch, count, 4), "scores": (batch, classes, count)}
    return graph_of(lambda g, boxes, scores: selection.non_max_suppression(g, boxes, scores, **attrs), **shapes)


@pytest.mark.parametrize(
    "rewrite", [ranking.suppression_by_steps, ranking.suppression_by_class, ranking.suppression_above_lowest]
)
@pytest.mark.parametrize(
    "attrs",
    [{}, {"batch": 1, "classes": 1, "max_boxes": 99}, {"score_threshold": None, "max_boxes": 40, "iou_threshold": 0}],
)
def test_suppression_with_equal_scores_and_with_flipped_empty_and_equal_boxes(rewrite, attrs):
    graph = suppression_graph(**attrs)
    feeds = feeds_for(graph)
    feeds = rounded(feeds) | {"scores": with_ties(feeds)["scores"]}
    wanted = run_graph(graph, feeds)
    assert 0 < wanted["y1"] <= len(wanted["y0"])
    lower_nodes(graph, {node: rewrite for node in graph if node.op_type == "NonMaxSuppression"}, runtime="it")
    assert_close(run_graph(graph, feeds), wanted, 0)


@pytest.mark.parametrize("size", [1, 2, 7, 8, 33])
def test_non_zero_is_padded_with_zeros(size):
    native, by_steps = (graph_of(lambda g, x: g.NonZero(g.Greater(x, 0.0)), x=(size,)) for _ in range(2))
    for x, graph in product([weights(size), *np.float32([[0] * size, [1] * size])], [native, rewritten(by_steps)]):
        found = np.flatnonzero(x > 0)
        np.testing.assert_array_equal(run_graph(graph, {"x": x})["y"], np.pad(found, (0, size - len(found))))


def test_a_rewrite_that_would_be_too_long_is_refused():
    with pytest.raises(ModelError, match="keep 5,000 boxes of a class, past the limit of 1,024"):
        rewritten(suppression_graph(count=5000, max_boxes=2**63 - 1))
    with pytest.raises(ModelError, match="k is 5,000, past the limit of 4,096"):
        rewritten(graph_of(lambda g, x: selection.top_k(g, x, 5000), x=(6000,)))


@pytest.mark.parametrize(("old", "new"), [((10, 12), (4, 5)), ((3, 40), (7, 3))])
def test_area_resizing_is_the_mean_of_a_finer_grid(old, new):
    x = weights(1, 2, *old)
    fine = x.repeat(new[0], 2).repeat(new[1], 3).reshape(1, 2, new[0], old[0], new[1], old[1])
    graph = graph_of(lambda g, x: sampling.area_resize(g, x, new), x=x.shape)
    assert_close(run_graph(graph, {"x": x}), {"y": fine.mean((3, 5))})


@pytest.mark.parametrize(("start", "scatter"), [(16, "MaxUnpool"), (0, "ScatterElements")])
def test_a_scatter_at_a_pools_indices_is_fused(start, scatter):
    def body(g, x):
        values, indices = sampling.max_pool_with_indices(g, x, kernel_shape=(2, 2), strides=(2, 2))
        within = g.Sub(g.Reshape(indices, shape=(2, 4)), np.array([[0], [16]]))
        within = within if start else g.Sub(15, within)
        return g.ScatterElements(np.zeros((2, 16)), within, g.Reshape(values, shape=(2, 4)), axis=1)

    graph = graph_of(body, x=(1, 2, 4, 4))
    wanted = run_graph(graph, feeds := feeds_for(graph))
    graph = fuse(graph)
    assert scatter in ops(graph)
    assert_close(run_graph(graph, feeds), wanted)


def test_unpooling_knows_its_windows_only_if_the_indices_are_the_pools():
    g = Builder()
    values, indices = sampling.max_pool_with_indices(g, g.input("x", (1, 2, 4, 4)), kernel_shape=(2, 2), strides=(2, 2))
    starts = np.array([0, 16]).reshape(1, 2, 1, 1)
    for given, known in [(g.Add(starts, g.Sub(indices, starts)), True), (g.Sub(indices, starts), False)]:
        assert ("kernel_shape" in sampling.max_unpool(g, values, given, (4, 4)).producer.attrs) == known
