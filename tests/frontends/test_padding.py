"""Results whose length the data decides, in the forms that exporters write, against onnxruntime on the source."""

import numpy as np
import onnxruntime
import pytest

from tests.support.graphs import assert_close, feeds_for, run_graph
from tests.support.sources import onnx_file, read, reference, refusal

END = 2**63 - 1
CONSTANTS = {
    **{f"s{number}": np.int64(number) for number in range(4)},
    **{f"v{number}": [number] for number in (0, 1, 2, 3, 4, 5, 9)},
    "last": [-1],
    "end": [END],
    "by4": [-1, 4],
    "front": [0, 1],
    "floor": np.float32(0.1),
    "iou": np.float32([0.3]),
    "w": np.float32(np.linspace(-1, 1, 8 * 3).reshape(8, 3)),
}
# Every tail starts from these. `kept` and `best` are the boxes and scores above a threshold.
HEAD = """
    mask = Greater(scores, floor)  found = NonZero(mask)  at = Transpose(found)
    kept = GatherND(boxes, at)  best = Compress<axis=0>(scores, mask)
    dims = Shape(kept)  n = Gather(dims, v0)
"""
SUPPRESSED = """
    b = Unsqueeze(moved, v0)  s = Unsqueeze(best, front)  rows = NonMaxSuppression(b, s, end, iou)
    picks = Gather<axis=1>(rows, v2)  keep = Squeeze(picks, v1)
"""
TAILS = {
    "filter": "y = Identity(kept)  z = Mul(best, best)",
    "two_axes": "m = Greater(boxes, floor)  y = NonZero(m)  z = Compress(boxes, mask)",
    "yolo": f"""
        moved = Identity(kept)  {SUPPRESSED}  top = Slice(keep, v0, v5)  box = Gather(kept, top)
        score = Gather(best, top)  u = Unsqueeze(score, v1)
        no_masks = Slice(boxes, v4, v4, v1)  extra = GatherND(no_masks, at)  more = Gather(extra, top)
        z = Concat<axis=1>(box, u, more)
        have = Shape<end=1>(z)  room = Sub(v5, have)  pads = Concat<axis=0>(v0, v0, room, v0)  y = Pad(z, pads)""",
    "batched_nms": f"""
        size = Size(kept)  none = Equal(size, s0)
        z = If(none) <
            then_branch = empty () => (int64[0] nothing) {{ nothing = Constant<value = int64[0] {{}}>() }},
            else_branch = some () => (keep) {{
                span = ReduceMax<keepdims=0>(kept)  label = Floor(best)  shift = Mul(label, span)
                shifts = Unsqueeze(shift, v1)  moved = Add(kept, shifts)  {SUPPRESSED} }}>
        y = Gather(kept, z)""",
    "per_class": """
        b = Unsqueeze(boxes, v0)  t = Transpose(boxes)  s = Unsqueeze(t, v0)
        y = NonMaxSuppression<center_point_box=1>(b, s, v3, iou, floor)  z = GatherND(s, y)""",
    "ssd": """
        low = Neg(scores)  other = Greater(low, floor)  rest = Compress<axis=0>(low, other)
        all = Concat<axis=0>(best, floor1, rest, best)  count = Shape(all)  both = Concat<axis=0>(count, v9)
        k = ReduceMin(both)  y, order = TopK(all, k)
        ones = ConstantOfShape<value = int64[1] {7}>(count)  ramp = CumSum(ones, s0)  z = Gather(ramp, order)""",
    "roi_head": """
        first = Gather(boxes, v0)  rois = Concat<axis=0>(kept, first)  m = Shape<end=1>(rois)
        images = ConstantOfShape<value = int64[1] {0}>(m)
        pooled = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(image, rois, images)
        shape = Concat<axis=0>(m, last)  rows = Reshape(pooled, shape)  logits = MatMul(rows, w)
        shares = Softmax(logits)  z = Reshape(shares, last)  y = ArgMax<axis=1>(logits)""",
    "merged_levels": """
        zeros = ConstantOfShape(dims)  first = Gather<axis=1>(kept, s0)  level = Greater(first, floor)
        where = NonZero(level)  list = Transpose(where)  rows = GatherND(kept, list)
        shape = Shape(rows)  spread = Expand(list, shape)  y = ScatterElements(zeros, spread, rows)
        z = ScatterND(boxes, at, kept)""",
    "reductions": """
        sum = ReduceSum(kept, v0)  shares = Softmax<axis=0>(kept)  y = Add(shares, sum)
        t = Transpose(kept)  gram = MatMul(t, kept)  count = Cast<to=1>(n)  z = Add(gram, count)""",
    "unflattened": """
        m = Unsqueeze(mask, v1)  whole = Shape(boxes)  wide = Expand(m, whole)  cells = NonZero(wide)
        list = Transpose(cells)  flat = GatherND(boxes, list)  rows = Reshape(flat, by4)  y = Sub(rows, kept)
        limit = Squeeze(n)  steps = Range(s1, limit, s2)  odd = Slice(best, v1, end, v0, v2)
        again = GatherElements(best, steps)  z = Add(odd, again)""",
    "extremes": """
        all = Concat<axis=0>(floor1, best)  low = Neg(all)  mean = ReduceMean(all)  most = ReduceMax(low)
        least = ReduceMin(all)  times = ReduceProd(all)  y = Concat<axis=0>(mean, most, least, times)
        first = ArgMin(all)  halves = Div(first, v2)  z = Tile(halves, n)""",
    "longer_condition": "y = Compress<axis=1>(boxes, mask)  low = Less(scores, iou)  z = Compress(best, low)",
    "from_the_end": "y = Slice(kept, v0, last)  all = Concat<axis=0>(floor1, best)  z = Gather(all, last)",
    "unique": """
        r = Round(boxes)  pairs = Slice(r, v0, v2, v1)  y, a, b, c = Unique<axis=0>(pairs)
        u, d, e, f = Unique<sorted=0>(r)  z = Concat<axis=0>(a, b, c, d, e, f)""",
}
SHIFTS = (0, -9, 9)  # of the scores, so that some pass, then none, then all


def tail_file(folder, name):
    inputs = "float[12,4] boxes, float[12] scores, float[1,2,5,5] image"
    body = f"floor1 = Unsqueeze(floor, v0) {HEAD} {TAILS.get(name, name)}"
    return onnx_file(folder, f"({inputs}) => (y, z) {{ {body} }}", **CONSTANTS)


def feeds_of(graph, shift):
    return {name: x + np.float32(shift * (name == "scores")) for name, x in feeds_for(graph).items()}


def trimmed(graph, feeds):
    """The user's outputs without their padding, which must be zeros."""
    results = run_graph(graph, feeds)
    for name, valid in graph.metadata.valid.items():
        count = results[valid["count"]]
        assert (count.dtype, count.shape) == (np.int32, (1,))
        results[name], padding = np.split(results[name], count, valid["axis"])
        assert not padding.any()
    return {name: results[name] for name in ("y", "z")}


@pytest.mark.parametrize("name", TAILS)
def test_a_tail_gives_what_its_source_does(name, tmp_path):
    graph = read(path := tail_file(tmp_path, name))
    source = reference("onnx", path, [value.label for value in graph.feeds], ["y", "z"])
    for shift in SHIFTS:
        feeds = feeds_of(graph, shift)
        assert_close(trimmed(graph, feeds), source.run(feeds))


def test_outputs_of_one_length_share_a_count_and_a_filled_one_needs_none(tmp_path):
    graph = read(tail_file(tmp_path, "filter"))
    assert graph.metadata.valid == {name: {"axis": 0, "count": "y_count"} for name in "yz"}
    assert [value.dims for value in graph.fetches] == [(12, 4), (12,), (1,)]
    assert list(read(tail_file(tmp_path, "yolo")).metadata.valid) == ["z"]


@pytest.mark.parametrize(
    ("nodes", "most"),
    [
        ("y = Slice(keep, v0, v3)  box = Gather(kept, keep)  z = Slice(box, v1, v4)", 4),
        ("y = Slice(keep, v0, v3)  z = Shape(keep)", 12),
        ("y = Slice(keep, v0, v3)  z = Slice(keep, v0, last)", 12),
        ("y = Slice(keep, v0, v3)  z = ReduceSum(keep)", 12),
    ],
)
def test_suppression_stops_after_the_last_box_that_is_read(nodes, most, tmp_path):
    graph = read(path := tail_file(tmp_path, f"moved = Identity(kept)  {SUPPRESSED}  {nodes}"))
    assert [node.attrs["max_boxes"] for node in graph if node.op_type == "NonMaxSuppression"] == [most]
    feeds = feeds_of(graph, 9)
    assert_close(trimmed(graph, feeds), reference("onnx", path, list(feeds), ["y", "z"]).run(feeds))


def test_lengths_that_may_differ_broadcast_as_in_the_source(tmp_path):
    nodes = "top = ReduceMax(scores)  is_top = Equal(scores, top)  z = Compress(scores, is_top)  y = Sub(z, best)"
    graph = read(path := tail_file(tmp_path, nodes))
    feeds = feeds_of(graph, 0)
    assert_close(trimmed(graph, feeds), reference("onnx", path, list(feeds), ["y", "z"]).run(feeds))


@pytest.mark.parametrize(
    ("node", "operator", "reason"),
    [
        ("z = Trilu(kept)", "Trilu", "padding that input could change the result"),
        ("z = MeanVarianceNormalization<axes=[0]>(kept)", "MeanVarianceNormalization", "padding that input"),
        ("z = Slice(best, last, end)", "Slice", "backwards or from the end"),
        ("z = Tile(best, v2)", "Tile", "the padding would change its result"),
        ("t = Transpose(kept)  z = Reshape(t, last)", "Reshape", "mix the padding"),
        ("s = Concat<axis=0>(v4, last)  z = Reshape(kept, s)", "Reshape", "mix the padding"),
        ("u = Unsqueeze(best, v1)  z = Mul(u, best)", "Mul", "two axes"),
        ("z = Add(best, scores)", "Add", "is fixed"),
        ("p = Concat<axis=0>(v1, v0)  z = Pad(best, p)", "Pad", "pads the start"),
        ("z = Squeeze(kept)", "Squeeze", "no axes are named"),
        ("z = ArgMax<select_last_index=1>(best)", "ArgMax", "the padding would change its result"),
        ("z = Slice(boxes, n, end)", "Slice", "depends on a length that the data decides"),
    ],
)
def test_what_the_padding_would_change_is_refused_by_name(node, operator, reason, tmp_path):
    message = refusal(tail_file(tmp_path, f"y = Identity(kept)  {node}"))
    assert f"{operator} 'z'" in message
    assert reason in message


@pytest.mark.parametrize("sort", [0, 1])
def test_unique_sorts_and_so_takes_a_long_input(tmp_path, sort):
    nodes = f"y, a, b, c = Unique<sorted={sort}>(x)  z = Concat<axis=0>(b, a, c)"
    path = onnx_file(tmp_path, f"(int64[50000] x) => (y, z) {{ {nodes} }}")
    feeds = {"x": np.random.default_rng(0).integers(-9000, 9000, 50_000)}
    wanted = dict(zip("yz", onnxruntime.InferenceSession(path).run(None, feeds), strict=True))
    assert_close(trimmed(read(path), feeds), wanted, 0)
