"""The polynomials that stand in for the trigonometric functions, against NumPy in float64."""

import numpy as np
import pytest

from tests.support.graphs import graph_of
from tests.support.netdef import emit

RUNTIMES = [{}, {"runtime": "gpu"}, {"runtime": "gpu", "precision": "fp16"}, {"version": "1.0"}]
MAGNITUDES = np.concatenate([np.geomspace(1e-20, 1, 500), np.geomspace(1, 2**19 - 1, 3000), np.arange(500) * np.pi / 2])
ANGLES = np.float32([MAGNITUDES, -MAGNITUDES])


def computed(body, x, folder, options):
    image = x.reshape(1, 1, -1, 4)
    return emit(graph_of(body, x=image.shape), folder, **options).run({"x": image})["y"].reshape(x.shape)


@pytest.mark.parametrize("options", RUNTIMES)
@pytest.mark.parametrize(("op", "function"), [("Sin", np.sin), ("Cos", np.cos), ("Atan", np.arctan)])
def test_they_are_within_a_few_roundings(op, function, options, tmp_path):
    got, wanted = computed(lambda g, x: g.apply(op, x)[0], ANGLES, tmp_path, options), function(ANGLES.astype(float))
    np.testing.assert_allclose(got, wanted, rtol=0, atol=4e-7)
    small = np.abs(ANGLES) < 1
    np.testing.assert_allclose(got[small], wanted[small], rtol=4e-7)


@pytest.mark.parametrize("options", RUNTIMES[:2])
@pytest.mark.parametrize(("op", "function"), [("Asin", np.arcsin), ("Acos", np.arccos), ("Tan", np.tan)])
def test_the_functions_that_follow(op, function, options, tmp_path):
    x = np.float32([*np.linspace(-1, 1, 201), 1e-9, 0.9999999, -0.9999999, 1.5707, -2, 100, np.nan])
    with np.errstate(invalid="ignore"):
        wanted = function(x.astype(float))
    np.testing.assert_allclose(computed(lambda g, x: g.apply(op, x)[0], x, tmp_path, options), wanted, rtol=1e-6)


@pytest.mark.parametrize("options", RUNTIMES)
@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_an_angle_past_the_limit_gives_nan_even_through_a_clamp(op, options, tmp_path):
    x = np.float32([2**19, -(2**19), 1e7, 1e30, -3e38, np.inf, -np.inf, np.nan])
    assert np.isnan(computed(lambda g, x: g.Relu(g.apply(op, x)[0]), x, tmp_path, options)).all()


@pytest.mark.parametrize("options", RUNTIMES)
def test_the_arctangent_takes_any_float(options, tmp_path):
    x = np.float32([np.inf, -np.inf, np.nan, 3e38])
    np.testing.assert_allclose(computed(lambda g, x: g.Atan(x), x, tmp_path, options), np.arctan(x), rtol=2e-7)
