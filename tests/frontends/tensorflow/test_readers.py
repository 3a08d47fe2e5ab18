"""Each reader against TensorFlow's own kernel. Where an input's batch is None, it must stay free."""

from itertools import product

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.fusion.passes import fuse
from tests.support.graphdefs import read
from tests.support.graphs import assert_close, feeds_for, ops, run_graph, weights

tf = pytest.importorskip("tensorflow")
raw, v1 = tf.raw_ops, tf.compat.v1

IMAGE, ROWS = (None, 7, 9, 4), (None, 6)


def exported(folder, body, *shapes):
    """The graph of `body`, its file, and the names of its outputs."""
    with tf.Graph().as_default() as graph:
        results = body(*(v1.placeholder(tf.float32, dims, f"x{index}") for index, dims in enumerate(shapes)))
        outputs = [tf.identity(result).name for result in tf.nest.flatten(results)]
    path = folder / "model.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return graph, path, outputs


def assert_agrees(folder, body, *shapes, tolerance=1e-5):
    graph, path, outputs = exported(folder, body, *shapes)
    core = read(path, outputs=outputs)
    assert not core.metadata.batch_fixed
    feeds = feeds_for(core, batch=3)
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with v1.Session(graph=graph, config=config) as session:
        wanted = session.run({name: name for name in outputs}, {f"{name}:0": value for name, value in feeds.items()})
    got = run_graph(core, feeds)
    for name, valid in core.metadata.valid.items():
        got[name] = got[name].take(range(got[valid["count"]].item()), valid["axis"])
    assert_close({name: got[name] for name in outputs}, {name: np.asarray(wanted[name]) for name in outputs}, tolerance)


def whole(x):
    return tf.cast(x * 9, tf.int32)


def fused_batch_norm(x, is_training):
    statistics = {} if is_training else {"mean": weights(4, seed=1), "variance": weights(4, seed=2) ** 2}
    return v1.nn.fused_batch_norm(x, weights(4), weights(4, seed=3), is_training=is_training, **statistics)[0]


def nested_loops(x):
    def outer(i, y):
        inner = tf.while_loop(lambda j, z: j <= i, lambda j, z: (j + 1, tf.tanh(z) + y), (0, y))[1]
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: inner, lambda: -inner)

    return tf.while_loop(lambda i, y: i < 3, outer, (tf.constant(0), x))[1]


def asserted(x):
    with tf.control_dependencies([tf.debugging.assert_less(x, 99.0), tf.debugging.assert_rank(x, 2)]):
        return -tf.debugging.assert_all_finite(x, "x")


def block_lstm(x, state, **options):
    peepholes = {name: weights(2, seed=seed) for seed, name in enumerate(("wci", "wcf", "wco"))}
    given = {"cs_prev": state, "h_prev": -state, "w": weights(6, 8), "b": weights(8), **peepholes, **options}
    return raw.BlockLSTM(seq_len_max=3, x=tf.transpose(x, [1, 0, 2]), **given), raw.LSTMBlockCell(x=x[:, 0], **given)


def boxes_of(x):
    """Boxes that overlap, some of which reach outside the unit square."""
    return tf.concat([x[..., :2] * 0.2 + 0.2, x[..., 2:] * 0.2 + 0.8], -1)


def detector_tail(x, logits):
    scores = tf.sigmoid(tf.reduce_max(logits, 1))
    boxes, labels, scores = (
        tf.boolean_mask(part, scores > 0.6) for part in (boxes_of(x), tf.argmax(logits, 1), scores)
    )
    kept = tf.image.non_max_suppression(boxes, scores, 10, 0.4)
    boxes, count = tf.gather(boxes, kept), tf.shape(kept)[0]
    return [
        tf.concat([boxes[:, ::-1] * 2, tf.cast(tf.gather(labels, kept), tf.float32)[:, None]], 1),
        tf.stack(tf.unstack(tf.where(boxes > 0.5, boxes, 0.0), axis=1)[1:], -1),
        tf.pad(boxes, [[0, 10 - count], [1, 0]], constant_values=-1),
        tf.image.crop_and_resize(weights(1, 5, 6, 2), boxes, tf.zeros_like(kept), [2, 3]),
        tf.math.top_k(scores, tf.minimum(tf.size(scores), 4)).values,
        tf.slice(boxes, [1, 1], [count - 1, -1]),
        [boxes[0], scores[:count], tf.reshape(boxes, [-1]), tf.reduce_mean(boxes, 0), tf.range(count), count],
    ]


OPERATORS = {
    "comparisons": (
        lambda a, b: [a < b, a <= 0, a > b, a >= 0, tf.not_equal(a, b), ~(a < 0) | (b < 0) & (a > b)],
        ROWS,
        ROWS,
    ),
    "functions": (
        lambda x: [tf.math.erfc(x), tf.math.log1p(x * x), tf.math.expm1(x), tf.round(x * 4), tf.sign(x)],
        ROWS,
    ),
    "classes": (lambda x: [tf.math.is_nan(tf.sqrt(x)), tf.math.is_finite(1 / tf.nn.relu(x))], ROWS),
    "no_nan": (
        lambda a, b: [tf.math.divide_no_nan(a, tf.nn.relu(b)), tf.math.multiply_no_nan(tf.sqrt(a), tf.nn.relu(a))],
        ROWS,
        ROWS,
    ),
    "floor_division": (lambda x: [whole(x) // 4, whole(x) // -4, whole(x) % 4, whole(x) % -4, x % 0.3], ROWS),
    "select": (
        lambda a, b: [tf.where(a > 0, a, 2.0), v1.where(a[:, 0] > 0, a, b), tf.where(True, a[:, :1], b)],
        ROWS,
        ROWS,
    ),
    "clip": (lambda x: raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.2), ROWS),
    "reductions": (
        lambda x: [tf.reduce_all(x > -1, 1), tf.reduce_any(x > 1, [1, -1], True), tf.reduce_sum(x, [])],
        IMAGE,
    ),
    "extremes": (lambda x: [tf.argmin(x, -2, tf.int32), *tf.math.top_k(x, 1)], IMAGE),
    "one_hot": (lambda x: [tf.one_hot(whole(x), 5, 2, -1, axis=1), tf.one_hot(whole(x), 3)], ROWS),
    "fills": (lambda x: [tf.zeros([tf.shape(x)[0], 2]), raw.OnesLike(x=x), raw.ZerosLike(x=whole(x))], ROWS),
    "ranges": (lambda x: x + tf.range(1.0, -1.7, -0.5) + raw.LinSpace(start=0.0, stop=1.0, num=6), ROWS),
    "tiles": (lambda x: [tf.tile(x, [1, 2]), tf.tile(weights(2, 3), [tf.shape(x)[0], 2]), tf.repeat(x, 2, 1)], ROWS),
    "broadcast": (lambda x: tf.broadcast_to(x[:, :1], tf.broadcast_dynamic_shape(tf.shape(x), [6])), ROWS),
    "reshapes": (
        lambda x: [tf.reshape(x, [tf.shape(x)[0] * 7, -1]), tf.reshape(x, [tf.size(x)]), tf.reshape(x, [-1, 63, 4])],
        IMAGE,
    ),
    "roll": (lambda x: tf.roll(x, [2, -1, 4], [1, 2, 3]), IMAGE),
    "reverse_sequence": (lambda x: tf.reverse_sequence(x, [5, 5], 1), (2, 5, 3)),
    "band": (lambda x: [tf.linalg.band_part(x, -1, 0), tf.linalg.band_part(x > 0, 1, 2)], IMAGE),
    "slices": (lambda x: [x[:, -1], x[..., ::-2], x[:, 5:0:-2, None, 1:], x[None], x[:, -20:20, ..., -3]], IMAGE),
    "slice_by_shape": (lambda x: tf.slice(x, [0, 1, 2, 0], [tf.shape(x)[0], -1, 3, -1]), IMAGE),
    "frames": (lambda x: tf.signal.frame(x, 4, 2), ROWS),
    "patches": (lambda x: tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 2, 1], [1, 2, 1, 1], "SAME"), IMAGE),
    "spectrogram": (lambda x: tf.abs(tf.signal.stft(x, 6, 3, 8)), (None, 21)),
    "spectrum": (lambda x: [part(raw.RFFT(input=x, fft_length=[5])) for part in (tf.math.real, tf.math.imag)], ROWS),
    "gather_batched": (lambda x: tf.gather(x, [[4, 0], [1, 1]], axis=1, batch_dims=1), (2, 5, 3)),
    "gather_nd": (lambda x: tf.gather_nd(x, [[[1, 4]], [[0, 2]]]), (2, 5, 3)),
    "constant_mask": (lambda x: tf.boolean_mask(x, [True, False, True, True, False, False], axis=1), ROWS),
    "tensordot": (lambda x: tf.tensordot(x, weights(4, 7, 2), [[3, 1], [0, 1]]), IMAGE),
    "matmul": (
        lambda a, b: [tf.matmul(a, b, adjoint_a=True), tf.matmul(a, weights(5, 4), transpose_b=True)],
        IMAGE,
        IMAGE,
    ),
    "einsum_dense": (
        lambda x: [tf.einsum("abcd,cde->abe", x, weights(9, 4, 2)), tf.einsum("ed,...d->...e", weights(3, 4), x)],
        IMAGE,
    ),
    "einsum_attention": (
        lambda a, b: [tf.einsum("aecd,abcd->acbe", a, b), tf.einsum("...ij,...kl->...k", a, b)],
        IMAGE,
        IMAGE,
    ),
    "einsum_single": (lambda x: tf.einsum("abcd->adb", x), IMAGE),
    "infinities": (lambda x: [tf.math.is_inf(tf.sign(x) / tf.nn.relu(x - 1)), tf.math.is_inf(tf.sqrt(x))], ROWS),
    "unless_zero": (
        lambda x: [f(tf.nn.relu(x), x) for f in (tf.math.xdivy, tf.math.xlogy, tf.math.xlog1py)],
        ROWS,
    ),
    "atan2": (lambda a, b: [tf.atan2(a, b), tf.atan2(tf.round(a), tf.round(b))], IMAGE, IMAGE),
    "truncation": (
        lambda x: [tf.truncatediv(whole(x), -4), tf.truncatemod(whole(x), 4), raw.Mod(x=x, y=0.3)],
        ROWS,
    ),
    "norms": (
        lambda x: [tf.nn.l2_loss(x), tf.math.reduce_euclidean_norm(x, 1), raw.ApproximateEqual(x=x, y=-x, tolerance=1)],
        ROWS,
    ),
    "cumprod": (lambda x: [tf.math.cumprod(x, -1, *flags) for flags in product([False, True], repeat=2)], ROWS),
    "diagonals": (
        lambda x: [
            tf.linalg.diag(x, num_rows=5, num_cols=4, padding_value=2),
            tf.linalg.diag(x),
            tf.linalg.set_diag(x, -tf.linalg.diag_part(x)),
            tf.linalg.diag_part(tf.transpose(x, [0, 1, 3, 2])),
        ],
        IMAGE,
    ),
    "colors": (
        lambda x: [
            change(pixels)
            for pixels in (tf.sigmoid(x), tf.round(tf.sigmoid(x) * 2) / 2)
            for change in (
                tf.image.rgb_to_hsv,
                tf.image.hsv_to_rgb,
                lambda x: tf.image.adjust_hue(x, -0.3),
                lambda x: tf.image.adjust_saturation(x, 1.7),
                lambda x: tf.image.adjust_contrast(x, 0.4),
            )
        ],
        (None, 5, 6, 3),
    ),
    "unsorted_segments": (
        lambda x: [
            tf.maximum(tf.minimum(f(x, tf.minimum(whole(x[..., 0]) // 4, 2), 4), 1e3), -1e3)
            for f in (getattr(tf.math, f"unsorted_segment_{kind}") for kind in ("sum", "prod", "max", "min", "mean"))
        ],
        (3, 4, 2),
    ),
    "sorted_segments": (
        lambda x: [getattr(tf.math, f"segment_{f}")(x, [0, 0, 2, 2, 2]) for f in ("sum", "prod", "max", "min", "mean")],
        (5, 3),
    ),
    "sparse_segments": (
        lambda x: [
            f(x, [4, 0, 4], [0, 2, 2], count)
            for f in (tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)
            for count in (None, 4)
        ],
        (5, 3),
    ),
    "bin_counts": (
        lambda x: [
            tf.math.bincount(tf.abs(whole(x)), minlength=7, maxlength=7, axis=-1, **options)
            for options in ({}, {"weights": x}, {"binary_output": True})
        ],
        ROWS,
    ),
    "bin_count_of_all": (lambda x: raw.Bincount(arr=tf.abs(whole(x)), size=7, weights=x), (3, 6)),
    "scatters": (
        lambda x: [
            getattr(tf, f"tensor_scatter_nd_{kind}")(x, tf.stack([[0, 2], tf.argmax(x[:2], 1, "int32")], 1), x[0, :2])
            for kind in ("update", "add", "sub", "max", "min")
        ],
        (3, 6),
    ),
    "scatter_repeats": (lambda x: tf.scatter_nd(whole(x[:, :1]) % 2, x, [3, 6]), (5, 6)),
    "sparse_to_dense": (
        lambda x: raw.SparseToDense(sparse_indices=[1, 3], output_shape=[5], sparse_values=x, default_value=7.0),
        (2,),
    ),
    "stitch": (lambda x: tf.dynamic_stitch([[2, 0], 1, [0]], [x[:2], x[2], x[3:]]), (4, 3)),
    "buckets": (
        lambda x: [raw.Bucketize(input=tf.round(x * 4), boundaries=list(range(-n, n, 2))) for n in (0, 3, 77)],
        IMAGE,
    ),
    "search": (
        lambda x: [
            *(tf.searchsorted(tf.cumsum(x * x, 1), x + 1, side) for side in ("left", "right")),
            *(tf.searchsorted([list(range(-n, 9))], whole(x[:1]), "left", tf.int64) for n in (5, 70, 119)),
        ],
        (3, 20),
    ),
    "quantize_and_dequantize": (
        lambda x: [
            tf.quantization.quantize_and_dequantize_v2(tensor, low, high, **options)
            for tensor in (x, weights(3, 6))
            for low, high, options in [
                (-1.0, 0.7, {}),
                (-1.0, 1.5, {"range_given": True}),
                (-1.0, 0.7, {"range_given": True, "narrow_range": True, "num_bits": 4}),
                (0.0, 0.7, {"range_given": True, "signed_input": False, "round_mode": "HALF_UP"}),
            ]
        ],
        ROWS,
    ),
    "quantize_and_dequantize_channels": (
        lambda x: [
            raw.QuantizeAndDequantizeV3(
                input=tensor, input_min=[-1] * 6, input_max=[*range(6)], num_bits=bits, range_given=given, axis=1
            )
            for tensor, bits, given in product([x, weights(3, 6)], [5, 12], [False, True])
        ],
        ROWS,
    ),
    "top_k": (lambda x: [*tf.math.top_k(tf.round(x * 2), 3), tf.sort(x, 1), tf.argsort(x, 2, "DESCENDING")], IMAGE),
    "resize_area": (
        lambda x: [
            raw.ResizeArea(images=x, size=size, align_corners=corners)
            for size in ([3, 4], [10, 2], [1, 9])
            for corners in (False, True)
        ],
        IMAGE,
    ),
    "resize_filters": (
        lambda x: [
            raw.ScaleAndTranslate(
                images=x, size=size, scale=scale, translation=shift, kernel_type=name, antialias=smooth
            )
            for name in (
                "box",
                "gaussian",
                "keyscubic",
                "lanczos1",
                "lanczos3",
                "lanczos5",
                "mitchellcubic",
                "triangle",
            )
            for size, scale, shift in (([3, 18], [3 / 7, 2], [0, 0]), ([6, 5], [0.5, 0.7], [1.25, -0.9]))
            for smooth in (False, True)
        ],
        IMAGE,
    ),
    "masked_spectrogram": (
        lambda x: tf.signal.inverse_stft(
            tf.signal.stft(x, 8, 4) * tf.cast(tf.sigmoid(x[:, None, :5]), tf.complex64), 8, 4
        ),
        (None, 24),
    ),
    "transforms": (
        lambda a, b: [
            part(getattr(tf.signal, name)(tf.complex(a, b)))
            for name in ("fft", "ifft", "fft2d", "ifft3d")
            for part in (tf.math.real, tf.math.imag)
        ],
        IMAGE,
        IMAGE,
    ),
    "real_transforms": (
        lambda x: [tf.signal.irfft2d(tf.signal.rfft2d(x, [6, 5]) * (1 - 2j), [6, 5]), tf.abs(tf.signal.rfft3d(x))],
        IMAGE,
    ),
    "cosine_transform": (lambda x: [tf.signal.dct(x), tf.signal.idct(x, norm="ortho")], ROWS),
    "complex_arithmetic": (
        lambda a, b: tf.math.angle(tf.exp(tf.complex(a, b))[:, ::2] / tf.math.conj(tf.complex(b, 2.0))[:, :3] + 1j),
        ROWS,
        ROWS,
    ),
    "true_indices": (lambda x: [tf.where(x > 0), tf.gather_nd(x, tf.where(x[..., 0] > 0))], (3, 4, 2)),
    "unique": (lambda x: list(tf.unique_with_counts(whole(x) // 3)), (12,)),
    "suppression": (
        lambda x, scores: [
            tf.image.non_max_suppression(boxes_of(x), scores, 5, 0.3),
            tf.image.non_max_suppression([[0.0, 0, 1, 2], [0, 0, 1, 1]], scores[:2], 5, 0.5),
            *tf.image.non_max_suppression_with_scores(boxes_of(x), scores, 20, 0.5, scores[0]),
            *raw.NonMaxSuppressionV4(
                boxes=boxes_of(x),
                scores=scores,
                max_output_size=30,
                iou_threshold=0.4,
                score_threshold=0.0,
                pad_to_max_output_size=True,
            ),
        ],
        (20, 4),
        (20,),
    ),
    "combined_suppression": (
        lambda x, scores: [
            list(tf.image.combined_non_max_suppression(boxes_of(boxes), scores, *options))
            for boxes in (x, x[:, :, :1])
            for options in ((3, 5, 0.4), (2, 40, 0.4, 0.5, True, False), (20, 40, 0.6, -0.5))
        ],
        (2, 9, 3, 4),
        (2, 9, 3),
    ),
    "detector_tail": (detector_tail, (20, 4), (20, 3)),
    "pool_with_positions": (
        lambda x: [list(tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=b)) for b in (False, True)],
        (2, 7, 8, 3),
    ),
    "conv_grouped": (lambda x: tf.nn.conv2d(x, weights(3, 2, 2, 6), [2, 1], "SAME"), IMAGE),
    "conv_3d": (
        lambda x: tf.nn.avg_pool3d(tf.nn.conv3d(x, weights(2, 3, 1, 2, 3), [1, 2, 1, 1, 1], "SAME"), 2, 2, "SAME"),
        (None, 5, 4, 3, 2),
    ),
    "conv_dilated_1d": (lambda x: tf.nn.convolution(x, weights(3, 4, 2), padding="SAME", dilations=3), (None, 10, 4)),
    "conv_atrous": (lambda x: tf.nn.atrous_conv2d(x, weights(3, 3, 4, 2), 2, "SAME"), IMAGE),
    "depthwise_transposed": (
        lambda x: tf.nn.depthwise_conv2d_backprop_input([1, 13, 18, 2], weights(3, 3, 2, 2), x, [1, 2, 2, 1], "SAME"),
        (1, 7, 9, 4),
    ),
    "pool_explicit": (lambda x: tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 0], [2, 1], [0, 0]]), IMAGE),
    "pool_by_operands": (
        lambda x: raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 2, 1], padding="SAME"),
        IMAGE,
    ),
    "square_blocks": (
        lambda x: raw.BatchToSpace(
            input=-raw.SpaceToBatch(input=x, paddings=[[1, 0], [0, 1]], block_size=2),
            crops=[[0, 2], [1, 1]],
            block_size=2,
        ),
        IMAGE,
    ),
    "batch_norm": (lambda x: fused_batch_norm(x, False), IMAGE),
    "batch_norm_training": (lambda x: fused_batch_norm(x, True), IMAGE),
    "resize_pad_conv": (
        lambda x: raw.FusedResizeAndPadConv2D(
            input=x,
            size=[9, 9],
            paddings=[[0, 0], [1, 2], [2, 1], [0, 0]],
            filter=weights(3, 3, 4, 2),
            mode="REFLECT",
            strides=[1] * 4,
            padding="VALID",
        ),
        (1, 7, 9, 4),
    ),
    "fake_quant_wide": (lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1, 1.3, 12), ROWS),
    "fake_quant_narrow": (lambda x: tf.quantization.fake_quant_with_min_max_vars(x, -1.0, 1.0, 8, True), ROWS),
    "fake_quant_channels": (
        lambda x: [
            tf.quantization.fake_quant_with_min_max_vars_per_channel(y, -(weights(6) ** 2), np.ones(6)) + x[:, :1]
            for y in (x, weights(1, 6))
        ],
        ROWS,
    ),
    "dequantize": (
        lambda x: [
            x + tf.quantization.dequantize(tf.constant(np.uint8([0, 1, 9, 77, 128, 255]), tf.quint8), -0.7, 1.9, mode)
            for mode in ("MIN_FIRST", "MIN_COMBINED")
        ],
        ROWS,
    ),
    "lstm_blocks": (block_lstm, (None, 3, 4), (None, 2)),
    "lstm_blocks_peephole": (
        lambda x, state: block_lstm(x, state, use_peephole=True, cell_clip=0.5),
        (None, 3, 4),
        (None, 2),
    ),
    "gru_block": (
        lambda x, h: raw.GRUBlockCell(
            x=x, h_prev=h, w_ru=weights(8, 4), w_c=weights(8, 2), b_ru=weights(4), b_c=weights(2)
        ),
        ROWS,
        (None, 2),
    ),
    "scan": (lambda x: tf.scan(lambda total, row: tf.tanh(total) + row, tf.transpose(x), reverse=True), ROWS),
    "nested_loops": (nested_loops, ROWS),
    "assertions": (asserted, ROWS),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_agrees_with_tensorflow(name, tmp_path):
    assert_agrees(tmp_path, *OPERATORS[name])


@pytest.mark.parametrize("name", ["assertions", "scan", "nested_loops"])
def test_tensorflow_1_control_flow_agrees(name, tmp_path):
    v1.disable_control_flow_v2()
    try:
        assert_agrees(tmp_path, *OPERATORS[name])
    finally:
        v1.enable_control_flow_v2()


@pytest.mark.parametrize(("padding", "kernel", "stride"), list(product(["SAME", "VALID"], [1, 2, 3, 4], [1, 2, 3])))
def test_transposed_convolutions_of_every_result_size(padding, kernel, stride, tmp_path):
    least = 3 * stride + (1 if padding == "SAME" else kernel)

    def body(x):
        shapes = [[tf.shape(x)[0], least + extra, least, 2] for extra in range(stride)]
        return [tf.nn.conv2d_transpose(x, weights(kernel, kernel, 2, 3), shape, stride, padding) for shape in shapes]

    assert_agrees(tmp_path, body, (None, 4, 4, 3))


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"])
@pytest.mark.parametrize("options", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str)
def test_resizes_to_many_sizes(op, options, tmp_path):
    def body(x):
        return [getattr(raw, op)(images=x, size=[size, 47 - size], **options) for size in range(1, 47)]

    assert_agrees(tmp_path, body, (None, 6, 14, 2))


@pytest.mark.parametrize(("method", "size"), list(product(["bilinear", "nearest"], [(4, 3), (1, 1)])))
def test_crops_that_reach_outside_the_image(method, size, tmp_path):
    def body(images, boxes):
        return tf.image.crop_and_resize(images, boxes * 0.4 + 0.5, [0, 1] * 4, size, method, extrapolation_value=7)

    assert_agrees(tmp_path, body, (2, 7, 9, 3), (8, 4))


@pytest.mark.parametrize("op", ["ExtractGlimpse", "ExtractGlimpseV2"])
@pytest.mark.parametrize(("centered", "normalized"), list(product([False, True], repeat=2)))
def test_glimpses(op, centered, normalized, tmp_path):
    offsets = np.array([[0.3, 0.5], [-0.4, 0.9]]) * (1 if normalized else 5)
    options = {"centered": centered, "normalized": normalized, "uniform_noise": False, "noise": "zero"}
    assert_agrees(tmp_path, lambda x: getattr(raw, op)(input=x, size=[3, 4], offsets=offsets, **options), (2, 7, 9, 2))


@pytest.mark.parametrize("interpolation", ["NEAREST", "BILINEAR"])
@pytest.mark.parametrize("fill_mode", ["CONSTANT", "NEAREST", "REFLECT", "WRAP"])
def test_projective_transforms(interpolation, fill_mode, tmp_path):
    def body(x):
        transforms = [[1.9, 0.4, -13.3, -0.7, 2.6, 3.1, 0.01, -0.02], [3.3, 0, 0.2, 0.1, -2.1, 1.3, 0, 0]]
        options = {"output_shape": [8, 11], "fill_value": 2.0, "interpolation": interpolation, "fill_mode": fill_mode}
        return [
            raw.ImageProjectiveTransformV3(images=x, transforms=some, **options)
            for some in (transforms, transforms[:1])
        ]

    assert_agrees(tmp_path, body, (2, 5, 6, 2))


def test_what_tensorflows_optimiser_fuses(tmp_path):
    def body(x):
        image = tf.nn.relu6(fused_batch_norm(tf.nn.conv2d(x, weights(3, 3, 4, 4), 1, "SAME"), False))
        image = tf.nn.leaky_relu(tf.nn.bias_add(tf.nn.conv2d(image, weights(1, 1, 4, 2), 2, "VALID"), weights(2)), 0.3)
        return tf.nn.relu(tf.nn.bias_add(tf.reshape(image, [-1, 40]) @ weights(40, 5), weights(5)))

    graph, path, outputs = exported(tmp_path, body, (2, 7, 9, 4))
    feeds = {"x0": weights(2, 7, 9, 4)}
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.min_graph_nodes = -1
    with graph.as_default():
        graph.add_to_collection("train_op", graph.get_tensor_by_name(outputs[0]))
        meta_graph = v1.train.export_meta_graph()
    for definition in meta_graph.graph_def.node:
        definition.device = "/device:CPU:0"
    optimized = pytest.importorskip("tensorflow.python.grappler.tf_optimizer").OptimizeGraph(config, meta_graph)
    assert {"_FusedConv2D", "_FusedMatMul"} <= {definition.op for definition in optimized.node}
    (tmp_path / "fused.pb").write_bytes(optimized.SerializeToString())
    assert_close(run_graph(read(tmp_path / "fused.pb"), feeds), run_graph(read(path), feeds))


def test_random_draws_have_their_distributions(tmp_path):
    def body(x):
        return (
            tf.random.normal(tf.shape(x), 3, 2),
            tf.random.uniform(tf.shape(x)),
            tf.random.categorical(x, 4, tf.int32),
        )

    _, path, outputs = exported(tmp_path, body, (None, 2))
    logits = np.tile(np.float32([0, np.log(3)]), (5000, 1))
    normal, uniform, classes = run_graph(read(path, outputs=outputs), {"x0": logits}).values()
    found = [normal.mean(), normal.std(), uniform.mean(), uniform.max(), classes.mean()]
    np.testing.assert_allclose(found, [3, 2, 0.5, 1, 0.75], atol=0.15)
    assert (classes.shape, classes.dtype) == ((5000, 4), np.int32)


@pytest.mark.parametrize(
    "dropout",
    [
        lambda x, rate: x / (1 - rate) * tf.floor((1 - rate) + (tf.random.uniform(tf.shape(x)) * 1.0 + 0.0)),
        lambda x, rate: x / (1 - rate) * tf.cast(tf.random.uniform(tf.shape(x)) >= rate, tf.float32),
        tf.nn.dropout,
    ],
)
def test_dropout_vanishes_only_at_a_rate_of_zero(dropout, tmp_path):
    _, path, _ = exported(tmp_path, dropout, ROWS, ())
    assert ops(fuse(read(path, constants={"x1": 0}))) == ["Identity"]
    assert "RandomUniformLike" in ops(read(path, constants={"x1": 0.01}))


def test_fake_quantized_weights_keep_their_grid(tmp_path):
    def body(x):
        return x @ tf.quantization.fake_quant_with_min_max_args(weights(6, 2), -2.55, 2.55)

    (dense,) = read(exported(tmp_path, body, ROWS)[1])
    assert dense.operands[1].quant_params.scale == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: tf.linalg.diag_part(x, k=1), "MatrixDiagPartV3 .*only the main diagonal"),
        (lambda x: tf.einsum("abbc->ac", x), "Einsum .*diagonal"),
        (
            lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
            "MaxPool .*across the batch or the channels",
        ),
        (lambda x: tf.image.extract_glimpse(x, [3, 3], [[1.0, 1.0]]), "ExtractGlimpseV2 .*random noise"),
        (lambda x: tf.reverse(tf.boolean_mask(x, x > 0), [0]), "ReverseV2 .*the data decides the length"),
        (lambda x: tf.boolean_mask(x, x > 0)[-1], "StridedSlice .*indexes from the end"),
        (lambda x: raw.SegmentSum(data=x[0], segment_ids=whole(x[0, 0, :, 0])), "SegmentSum .*known at build time"),
        (
            lambda x: tf.image.non_max_suppression_with_scores(x[0, ..., 0], x[0, 0, :, 1], 2, soft_nms_sigma=0.5),
            "NonMaxSuppressionV5 .*soft suppression",
        ),
    ],
)
def test_what_has_no_exact_form_is_refused(body, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        read(exported(tmp_path, body, (1, 4, 4, 2))[1])


@pytest.mark.parametrize("name", ["log1p", "expm1"])
def test_small_values_keep_their_digits_through_fusion(tmp_path, name):
    magnitudes = np.geomspace(1e-30, 0.99, 400)
    x = np.float32([*magnitudes, *-magnitudes, 0, -1, -2, 80, np.inf, -np.inf, np.nan])
    _, path, outputs = exported(tmp_path, getattr(tf.math, name), x.shape)
    (got,) = run_graph(fuse(read(path, outputs=outputs)), {"x0": x}).values()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, getattr(np, name)(x.astype(np.float64)), rtol=5e-6)


def test_div_no_nan_gives_zero_even_for_an_infinity(tmp_path):
    a, b = np.float32([np.inf, 6, 0, np.inf]), np.float32([0, 3, 0, 2])
    _, path, outputs = exported(tmp_path, tf.math.divide_no_nan, a.shape, b.shape)
    (got,) = run_graph(fuse(read(path, outputs=outputs)), {"x0": a, "x1": b}).values()
    assert got.tolist() == [0, 2, 0, np.inf]
