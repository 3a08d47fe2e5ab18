import numpy as np
import pytest

from modelbuild.check.metrics import measure, violations
from modelbuild.spec.precision import PRECISIONS
from tests.support.graphs import weights

RIGHT = weights(4, 10)


def problems(got, wanted, limits):
    return "; ".join(violations(measure([np.asarray(got)], [np.asarray(wanted)], limits=limits), limits))


def test_figures_of_a_known_error():
    figures = measure([np.array([3.0, 4.5])], [np.array([3.0, 4.0])])
    assert figures.max_error == 0.125
    assert figures.sqnr == pytest.approx(20)
    assert figures.cosine == pytest.approx(27 / (5 * 29.25**0.5))
    assert figures.gain == pytest.approx(29.25**0.5 / 5)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    "wrong",
    [RIGHT * 1.5, RIGHT / 2, -RIGHT, RIGHT * 0, RIGHT[::-1], np.where(RIGHT > 1, np.nan, RIGHT), RIGHT + np.inf],
)
def test_every_default_fails_what_is_plainly_wrong(precision, wrong):
    assert not problems(RIGHT * np.float32(1.00001), RIGHT, PRECISIONS[precision].limits)
    assert problems(wrong, RIGHT, PRECISIONS[precision].limits)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_zeros_pass_only_for_zeros(precision):
    assert not problems(RIGHT * 1e-8, RIGHT * 0, PRECISIONS[precision].limits)
    assert problems(RIGHT, RIGHT * 0, PRECISIONS[precision].limits)


def test_tiny_outputs_are_held_to_their_own_scale():
    assert "max_error" in problems(RIGHT * 2e-12, RIGHT * 1e-12, PRECISIONS["fp32"].limits)


def test_an_infinity_must_be_matched_and_hides_nothing():
    limits = PRECISIONS["fp32"].limits
    assert not problems([-np.inf, 1.0], [-np.inf, 1.0], limits)
    assert "infinite" in problems([np.inf, 1.0], [-np.inf, 1.0], limits)
    assert "max_error" in problems([-np.inf, 2.0], [-np.inf, 1.0], limits)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_neighbouring_label_is_as_wrong_as_any(precision):
    assert problems([50_001], [50_000], PRECISIONS[precision].limits)


def test_a_lax_cosine_allows_as_lax_a_scale():
    assert "times as large" in problems(RIGHT * 0.7, RIGHT, {"min_cosine": 0.98})
    assert not problems(RIGHT * 0.7, RIGHT, {"min_cosine": 0.8})


def test_sqnr_and_top1_limits():
    got, wanted = [[1.0, 0.9], [0.0, 1.0]], [[0.9, 1.0], [0.0, 1.0]]
    assert "top1_agreement is 0.5" in problems(got, wanted, {"min_top1_agreement": 0.9})
    assert "min_sqnr=30" in problems(got, wanted, {"min_sqnr": 30})
    assert not problems(got, wanted, {"min_sqnr": 20, "min_top1_agreement": 0.5})


def softmax(values, axis):
    return np.exp(values) / np.exp(values).sum(axis, keepdims=True)


def normalized(values):
    return values / np.linalg.norm(values)


def top1(name, values, **keywords):
    return measure([-values], [values], name, **keywords).top1_agreement


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("y", weights(1, 10)),
        ("y", weights(1, 1000, 1, 1)),
        ("y", softmax(weights(1, 2), 1)),
        ("y", np.log(softmax(weights(1, 7, 64), 2))),
        ("y", softmax(weights(1, 3, 8, 8), 1)),
        ("pred_logits", weights(1, 20, 128)),
        ("BoxPredictor/ClassPredictor", weights(1, 20, 3)),
        ("features/dense", weights(1, 10)),
    ],
)
def test_class_scores_have_a_top1(name, values):
    assert top1(name, values) == 0


@pytest.mark.parametrize("limits", [{}, {"min_top1_agreement": 0.9}])
@pytest.mark.parametrize(
    ("name", "values", "channels_last"),
    [
        ("logits", weights(1, 1, 8, 8), False),
        ("logits", weights(1, 8, 8, 1), True),
        ("pred_boxes", weights(1, 20, 4), False),
        ("faceLandmarks", weights(1, 10), False),
        ("y", normalized(weights(1, 100)), False),
        ("y", weights(1, 1), False),
    ],
)
def test_what_cannot_be_class_scores_never_has_a_top1(name, values, channels_last, limits):
    assert top1(name, values, channels_last=channels_last, limits=limits) is None


@pytest.mark.parametrize("shape", [(1, 3), (1, 512), (1, 20, 4), (1, 20, 1), (1, 3, 8, 8), (1, 8, 8, 1), (1, 8, 8)])
def test_a_doubtful_output_has_a_top1_only_if_a_limit_asks_for_one(shape):
    assert top1("y", weights(*shape)) is None
    assert top1("y", weights(*shape), limits={"min_top1_agreement": 0.9}) == 0


def test_an_images_classes_are_its_channels():
    wanted = weights(1, 5, 4, 6)
    got = wanted + 10 * weights(1, 1, 4, 6)
    assert measure([got], [wanted], "logits").top1_agreement == 1
    assert measure([got], [wanted], "logits", channels_last=True).top1_agreement < 1
