import pytest

from modelbuild.base.errors import ModelError
from modelbuild.quantize.range_file import read_ranges
from tests.support.graphs import graph_of, weights
from tests.support.quantizing import Bench, span

LINES = "x@@-4,4\nfirst/Relu:0@@0,12.75\ny@@-25.6,25.4\n"


@pytest.fixture
def bench(tmp_path):
    def body(g, x):
        hidden = g.name(g.Relu(g.Gemm(x, weights(6, 4), weights(6))), "first/Relu")
        return g.Gemm(hidden, weights(3, 6), weights(3))

    return Bench(tmp_path, graph_of(body, x=(1, 4)))


def test_its_ranges_are_used_as_they_are(bench):
    bench.ranges.write_text(LINES)
    qdq = bench.quantize(ranges=bench.ranges)
    spans = {node.result.label: span(node.result) for node in qdq if node.op_type == "FakeQuantize"}
    assert spans["first/Relu"] == pytest.approx((0, 12.75))
    assert spans["y"] == pytest.approx((-25.6, 25.4))
    assert bench.sqnr(qdq) > 25


def test_what_calibration_writes_can_stand_in_for_it(bench):
    assert bench.sqnr(bench.calibrate().quantize(ranges=bench.ranges)) > 25


@pytest.mark.parametrize("name", ["x", "first/Relu", "y"])
def test_a_lacking_tensor_is_named(bench, name):
    bench.ranges.write_text("".join(line for line in LINES.splitlines(True) if not line.startswith(name)))
    with pytest.raises(ModelError, match=rf"model\.ranges lacks '{name}'\."):
        bench.quantize(ranges=bench.ranges)


def test_an_inputs_range_can_come_from_the_build(bench):
    bench.ranges.write_text(LINES.partition("\n")[2])
    qdq = bench.quantize(ranges=bench.ranges, input_ranges={"x:0": [-1, 4.1]})
    assert span(qdq.feeds[0].sole_consumer.result) == pytest.approx((-1, 4.1))
    with pytest.raises(ModelError, match=r"input_ranges.* names 'z', but its inputs are 'x'"):
        bench.quantize(ranges=bench.ranges, input_ranges={"z": [0, 1]})


def test_files_as_people_and_mace_write_them(tmp_path):
    text = "# from the phone\r\n\r\n a:0 @@ -1 , 2e0 \r\nI net.cc:213] Tensor range @@a:0@@0,3\r\nb:1@@0,0"
    (tmp_path / "r").write_bytes(text.encode("utf-8-sig"))
    assert read_ranges(tmp_path / "r") == {"a": (-1, 3), "b:1": (0, 0)}


@pytest.mark.parametrize("line", ["a@@1", "a@@2,1", "a@@nan,1", "a@@0,inf", "a@@0,5,1,5", "a 0,1", "@@0,1"])
def test_a_bad_line(tmp_path, line):
    (tmp_path / "r").write_text(f"b@@0,1\n{line}\n")
    with pytest.raises(ModelError, match=f"r, line 2: '{line}' is not name@@min,max"):
        read_ranges(tmp_path / "r")
