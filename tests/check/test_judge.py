"""Faults that the figures for a whole tensor miss, and the reasons why a check shows little."""

import numpy as np
import pytest

from modelbuild.check.metrics import Tolerances
from modelbuild.check.variation import Variation
from modelbuild.frontends.onnx.reference import Reference as OnnxReference
from modelbuild.spec.precision import PRECISIONS
from tests.support.checking import check_file, cnn, command, convert, samples, source, unary, verdict

RANDOM = np.random.default_rng(0)
W, X = RANDOM.normal(0, 0.25, (16, 10)), RANDOM.normal(size=(32, 16))
DENSE = unary("y = Gemm(x, WEIGHT, b)", "1,16", "float[1,10]").replace


def problems(folder, wrong, precision, *flags, w=W, b=0.0, calibrated=True):
    """What the check says of a dense layer that was converted with the weight `wrong`."""
    inputs = samples(folder / "x.npz", x=X)
    built_with = "--precision", precision, "--calibration", inputs
    flags += "--calibration" if calibrated else "--samples", inputs
    graphs = DENSE("WEIGHT", "w"), DENSE("WEIGHT", "v")
    found = verdict(folder, *graphs, *flags, built_with=built_with, w=w, v=wrong, b=np.broadcast_to(b, 10))
    return "; ".join(found["outputs"]["y"]["problems"])


@pytest.mark.parametrize(("precision", "gain"), [("fp32", 1e4), ("fp16", 300), ("uint8", 10)])
def test_a_small_channel_is_judged_beside_large_ones(tmp_path, precision, gain):
    right = W * ([gain] * 9 + [1])
    assert not problems(tmp_path, right, precision, w=right)
    assert "at index 9 of axis 1" in problems(tmp_path, right * ([1] * 9 + [-1]), precision, w=right)


@pytest.mark.parametrize(("precision", "offset"), [("fp32", 2e4), ("fp16", 256), ("uint8", -12)])
@pytest.mark.parametrize("wrong", [W * 0, W[:, ::-1]], ids=["constant", "reversed"])
def test_an_offset_hides_nothing(tmp_path, precision, offset, wrong):
    assert not problems(tmp_path, W, precision, b=float(offset))
    assert problems(tmp_path, wrong, precision, b=float(offset))


@pytest.mark.parametrize(("precision", "scale"), [("fp16", 1.01), ("uint8", 1.1)])
def test_an_error_within_the_limit_fails_if_rounding_does_not_explain_it(tmp_path, precision, scale):
    assert "rounding explains" in problems(tmp_path, W * scale, precision)
    looser = "max_error=0.04" if precision == "fp16" else "min_cosine=0.97"
    assert not problems(tmp_path, W * scale, precision, "--limit", looser)


def test_a_wrong_scale_shows_through_noise_of_nearly_its_size():
    def misscaled(gain):
        variation = Variation(np.zeros(16, int), np.zeros(16, bool), rows=1)
        for right in X:
            variation.add(gain * right + np.random.default_rng(0).permutation(X.ravel())[:16] / 20, right)
        return list(variation.misscaled(Tolerances.of(PRECISIONS["uint8"], {}), np.full((1, 16), 1 / 400)))

    assert misscaled(1) == []
    assert "is 1.1" in misscaled(1.11)[0]


def test_without_its_calibration_a_uint8_artifact_is_still_judged_by_channel(tmp_path):
    assert not problems(tmp_path, W, "uint8", b=-12.0, calibrated=False)
    assert problems(tmp_path, W * ([1] * 9 + [0]), "uint8", b=-12.0, calibrated=False)


def test_rounding_is_no_excuse_for_losing_the_signal(tmp_path):
    flags = "--precision", "uint8", "--calibration", samples(tmp_path / "x.npz", x=X[:, :10] + 1000)
    model = source(tmp_path / "m.onnx", unary("y = Relu(x)", "1,10", "float[1,10]"))
    assert "the values spread by only" in command("convert", model, "--to", "onnx", "-o", tmp_path / "o", *flags).err


def test_what_all_samples_share_is_no_signal(tmp_path):
    assert "varies from sample to sample by only" in problems(tmp_path, W * 0, "uint8", b=np.arange(10.0) * 100)


def test_a_classifier_must_keep_its_decisions(tmp_path):
    """All the scores move together, and far more than they differ."""
    together = W / 6 + 12 * W[:, :1]
    flags = "--samples", samples(tmp_path / "all.npz", x=RANDOM.normal(size=(100, 16)))
    assert "top class differs" in problems(tmp_path, together, "uint8", *flags, w=together)
    assert not problems(tmp_path, together, "uint8", *flags, "--limit", "min_top1_agreement=0.2", w=together)


def test_a_joined_part_is_judged_on_its_own_scale(tmp_path):
    joined = "big = Mul(x, gain) small = {}(x) both = Concat<axis=1>(big, small) y = Transpose(both)".format
    right, wrong = (unary(joined(op), result="float[16,1]") for op in ("Sigmoid", "HardSigmoid"))
    assert verdict(tmp_path, right, right, gain=1e6)["passed"]
    assert not verdict(tmp_path, right, wrong, gain=1e6)["passed"]


@pytest.mark.parametrize("mask", [-1e4, -1e9])
def test_masked_scores_do_not_hide_the_others(tmp_path, mask):
    masked = "t = {}(x) off = Less(x, zero) y = Where(off, mask, t)".format
    right, wrong = unary(masked("Tanh")), unary(masked("Softsign"))
    assert verdict(tmp_path, right, right, zero=0.0, mask=mask, to="netdef")["passed"]
    assert not verdict(tmp_path, right, wrong, zero=0.0, mask=mask)["passed"]


def test_a_check_that_cannot_measure_the_noise_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("modelbuild.check.judge.noise_passes", lambda *_: iter(()))
    found = verdict(
        tmp_path, unary("y = Identity(x)"), unary("y = Mul(x, k)"), built_with=["--precision", "fp16"], k=1.01
    )
    assert "could not be measured" in found["weak"][0]


def test_outputs_that_random_inputs_leave_in_the_noise_are_weak_and_not_wrong(tmp_path):
    """The output is the small difference of two large products, so rounding the weights is much of it."""
    text = unary("a = MatMul(x, w) b = MatMul(x, v) y = Sub(a, b)", "1,16", "float[1,10]")
    model = source(tmp_path / "m.onnx", text, w=W, v=W * 1.004)
    assert "rounding alone" in check_file(convert(model, "--precision", "fp16"))["weak"][0]
    for flags in (("--samples", samples(tmp_path / "x.npz", x=X)), ("--check", "max_error=0.03")):
        assert command("convert", model, "--to", "onnx", "--precision", "fp16", "-o", tmp_path / "o", *flags).status


def test_a_fault_in_reading_the_source_shows_in_uint8_without_samples(tmp_path, monkeypatch):
    model, flags = cnn(tmp_path / "m.onnx"), ("--precision", "uint8", "--lock", tmp_path / "m.lock")
    calibration = samples(tmp_path / "c.npz", image=RANDOM.normal(size=(8, 4, 8, 8)))
    convert(model, *flags, "--calibration", calibration, "--write-lock")
    convert(model, *flags)
    run = OnnxReference.run
    monkeypatch.setattr(OnnxReference, "run", lambda self, feeds: run(self, {"image": feeds["image"][:, ::-1]}))
    assert "failed its check" in command("convert", model, "--to", "onnx", "-o", tmp_path / "bad", *flags).err


def test_a_quantized_source_is_run(tmp_path):
    text = unary("q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Relu(d)", "1,2,4,4", "float[1,2,4,4]")
    report = check_file(convert(source(tmp_path / "m.onnx", text, s=0.02, z=np.uint8(128)), to="hexagon"))
    assert (report["reference"]["kind"], report["weak"]) == ("source", [])


@pytest.mark.parametrize(("largest", "status"), [(4, 0), (0.04, 1)])
def test_a_range_file_must_fit_the_model(tmp_path, largest, status):
    model = source(tmp_path / "m.onnx", DENSE("WEIGHT", "w"), w=W, b=np.zeros(10))
    (tmp_path / "m.ranges").write_text(f"x@@-2,2\ny@@-{largest},{largest}\n")
    flags = "--to", "netdef", "--precision", "uint8", "--ranges", tmp_path / "m.ranges"
    done = command("convert", model, "-o", tmp_path / "out", *flags)
    assert (done.status, "the ranges do not fit" in done.err) == (status, bool(status))


@pytest.mark.parametrize(
    ("body", "x", "reason"),
    [
        ("y = Tanh(x)", None, None),
        ("y = Tanh(x)", X[:4, :8], None),
        ("y = Tanh(x)", X[:1, :8], "one sample"),
        ("y = Relu(x)", -abs(X[:4, :8]), "'y' hardly changed"),
        ("a = Abs(x) n = Neg(a) y = Relu(n)", None, "'y' hardly changed"),
        ("y = Sqrt(x)", X[:8, :8] - 1, "NaN for most of 'y'"),
        ("y = RandomNormalLike(x)", None, "compares no numbers"),
    ],
)
def test_weak_says_why_a_check_shows_little(tmp_path, body, x, reason):
    flags = () if x is None else ("--samples", samples(tmp_path / "x.npz", x=x))
    weak = check_file(convert(source(tmp_path / "m.onnx", unary(body)), *flags))["weak"]
    assert [reason in each for each in weak] == ([True] if reason else [])


def test_an_output_that_the_artifact_also_splits_is_judged_whole_and_in_halves(tmp_path):
    policy = """(float[1,8] x, float[1,8] recurrent_in) => (float[1,8] recurrent_out) {{
        total = Add(x, recurrent_in) scaled = Mul(total, {}) recurrent_out = Tanh(scaled)
    }}""".format
    options = {"built_with": ["--profile", "ml-agents"], "to": "barracuda", "one": 1.0, "more": [1.0] * 7 + [1.1]}
    assert verdict(tmp_path, policy("one"), policy("one"), **options)["passed"]
    found = verdict(tmp_path, policy("one"), policy("more"), **options)["outputs"]
    assert {name for name in found if not found[name]["passed"]} == {"recurrent_out", "recurrent_out_h"}
    assert found["recurrent_out_c"]["passed"]
