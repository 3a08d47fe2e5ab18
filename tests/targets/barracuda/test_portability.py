import numpy as np
import pytest

from modelbuild.targets.barracuda.loader import hazards
from modelbuild.targets.barracuda.model import Activation, Layer, Memory, Type
from modelbuild.targets.barracuda.spec import Options
from tests.support.barracuda import ACCEPTED, VECTORS, VERSIONS, datasets, file_of

RELEASES = ("3.0.0", "2.0.0", "1.0.4")
WHOLE = {"pad": [0] * 4, "pool": [0] * 4, "stride": [1] * 4}
BIAS = np.ones((1, 1, 1, 2))


def conv(rows, columns, **fields):
    return Layer("y", Type.Conv2D, ["x"], datasets(np.ones((rows, columns, 2, 2)), BIAS), **fields)


def lrn(name, source, bias):
    return Layer(name, Type.LRN, [source], datasets([[[[bias]]]]), pool=[3])


def activation(name, source, function):
    return Layer(name, Type.Activation, [source], activation=function)


# Each form, the newest of the three releases that gets it wrong, and the reason given.
FORMS = {
    "same padding by width": ([conv(3, 3, pad=[-1] * 4, stride=[2, 2])], "3.0", "from the width"),
    "kernel wider than the image": ([conv(1, 17, pad=[8, 0, 8, 0], stride=[1, 1])], "3.0", "only padding"),
    "fused slope": ([conv(1, 1, pad=[0] * 4, stride=[1, 1], activation=Activation.LeakyRelu)], "3.0", "parameters"),
    "narrow condition": (
        [Layer("c", Type.Load, datasets=datasets([[[[1, 0]]]])), Layer("y", Type.Where, ["c", "x", "x"])],
        "3.0",
        "its condition",
    ),
    "reshape of a tensor that is read again": (
        [
            Layer("a", Type.Less, ["x", "x"]),
            Layer("b", Type.Reshape, ["a"], pool=[1, 6, 7, 2]),
            Layer("y", Type.Add, ["b", "a"]),
        ],
        "3.0",
        "buffer",
    ),
    "reshape of a reference result": (
        [
            Layer("a", Type.Concat, ["x", "x"]),
            Layer("b", Type.Reshape, ["a"], pool=[1, 1, 1, -1]),
            activation("y", "b", Activation.Relu),
        ],
        "2.0",
        "buffer",
    ),
    "six pads": ([Layer("y", Type.Border2D, ["x"], pad=[1] * 6)], "2.0", "six pads"),
    "concat that no fast layer reads": ([Layer("y", Type.Concat, ["x", "x"])], "1.0", "buffer"),
    "second bias of an LRN": ([lrn("a", "x", 1), lrn("y", "a", 2)], "1.0", "first weight"),
    "column of indices": (
        [Layer("y", Type.Gather, ["x"], datasets(np.ones((2, 1, 1, 1))), axis=1)],
        "1.0",
        "first row",
    ),
    "flatten": ([Layer("a", Type.Flatten, ["x"]), activation("y", "a", Activation.Relu)], "1.0", "leaves it out"),
    "slice of half a step": (
        [Layer("y", Type.StridedSlice, ["x"], **WHOLE | {"stride": [1, 1, 2, 1]})],
        "1.0",
        "length",
    ),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_a_file_passes_exactly_where_the_real_engines_agreed(name):
    for count, version in enumerate(VERSIONS, 1):
        engines = {f"{release}/{back_end}" for release in RELEASES[:count] for back_end in ("ref", "unsafe", "burst")}
        found = hazards(VECTORS / "accepted" / name / "model.nn", Options(version))
        # A mishandled buffer shows only in some orders of runs.
        certain = [fault for fault in found if "buffer" not in fault.reason]
        assert bool(certain) != engines.issubset(ACCEPTED[name]["agrees_on"]), version


@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_reported_up_to_the_last_release_that_gets_it_wrong(form, tmp_path):
    layers, newest, reason = FORMS[form]
    (tmp_path / "model.nn").write_bytes(file_of(*layers))
    for version in VERSIONS:
        found = [fault.reason for fault in hazards(tmp_path / "model.nn", Options(version))]
        assert any(reason in text for text in found) if version <= newest else not found


def test_a_reshape_that_hangs_on_a_memory_is_reported(tmp_path):
    layers = activation("a", "state", Activation.Tanh), Layer("y", Type.Reshape, ["a"], pool=[1, 1, 2, 2])
    (tmp_path / "model.nn").write_bytes(file_of(*layers, memories=[Memory((1, 1, 1, 4), "state", "a")]))
    (fault,) = hazards(tmp_path / "model.nn", Options("3.0"))
    assert (fault.node, "memory" in fault.reason) == ("y", True)
