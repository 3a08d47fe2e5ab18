import numpy as np
import pytest

from tests.support.graphs import ops, run_graph
from tests.support.sources import caffe_files, onnx_file, read, refusal

X = np.float32([[-1, 2, -3, 4]])
SCALED_RELU = """
@reads("ScaledRelu")
def scaled_relu(g, x, *, gain=1.0):
    return g.Mul(g.Relu(x), gain)
"""


@pytest.fixture
def readers(tmp_path):
    def write(code):
        (tmp_path / "readers.py").write_text("from modelbuild.custom import reads" + code)
        return [tmp_path / "readers.py"]

    return write


def model(folder, nodes, **initializers):
    return onnx_file(folder, f"(float[N, 4] x) => (float[N, 4] y) {{ {nodes} }}", **initializers)


def test_one_reader_serves_every_format(tmp_path, readers):
    graphdef = tmp_path / "model.pbtxt"
    graphdef.write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "ScaledRelu" input: "x"
               attr { key: "T" value { type: DT_FLOAT } } attr { key: "gain" value { f: 3 } } }""")
    layer = 'input: "x" layer { name: "y" type: "ScaledRelu" bottom: "x" top: "y" my_param { gain: 3 } }'
    for source in (model(tmp_path, "y = acme.ScaledRelu<gain = 3.0>(x)"), graphdef, caffe_files(tmp_path, layer)):
        graph = read(source, readers=readers(SCALED_RELU), inputs={"x": [1, 4]})
        assert run_graph(graph, {"x": X})["y"].tolist() == [[0, 6, 0, 12]]
        assert {source for node in graph for source in node.sources} == {("y", "ScaledRelu")}


def test_reader_lasts_for_its_model_alone(tmp_path, readers):
    source = model(tmp_path, "y = acme.ScaledRelu(x)")
    read(source, readers=readers(SCALED_RELU))
    assert "ScaledRelu 'y': the operator is not supported" in refusal(source)


def test_attribute_that_the_reader_does_not_name_is_refused(tmp_path, readers):
    source = model(tmp_path, "y = acme.ScaledRelu<leak = 0.1>(x)")
    assert "attribute 'leak' is not supported" in refusal(source, readers=readers(SCALED_RELU))


def test_reader_sees_shapes_and_constants_and_gives_several_results(tmp_path, readers):
    code = """
@reads("acme.Halves")
def halves(g, x, weight):
    assert (x.shape, x.dtype, x.value) == ((None, 4), "float32", None)
    left, right = g.Split(x, [2, 2], axis=1, outputs=2)
    return g.Mul(left, weight.value * 2), g.Clip(g.Mish(right), None, 0)
"""
    source = model(tmp_path, "a, b = acme.Halves(x, w) y = Concat<axis = 1>(b, a)", w=np.float32([1, 10]))
    got = run_graph(read(source, readers=readers(code)), {"x": X})["y"]
    np.testing.assert_allclose(got, [[-3 * np.tanh(np.log1p(np.exp(-3))), 0, -2, 40]], rtol=1e-5)


def test_reader_replaces_a_built_in_one_and_can_still_use_it(tmp_path, readers):
    code = '\n@reads("Relu")\ndef relu(g, x):\n    return g.Neg(g.Relu(x))'
    assert ops(read(model(tmp_path, "y = Relu(x)"), readers=readers(code))) == ["Relu", "Neg"]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("\nimport nothing_like_it", "readers.py, line 2: ModuleNotFoundError"),
        ("\ndef broken(:", "SyntaxError"),
        ("\n@reads\ndef odd(g, x): ...", "takes the names of operators"),
        ("", "no function there"),
        ('\n@reads("Odd")\ndef odd(g, x):\n    return 1 / 0', "Odd 'y': the reader failed: readers.py, line 4: Zero"),
        ('\n@reads("Odd")\ndef odd(g, x):\n    return g.Frob(x)', "Frob is not an operator of ONNX's opset 20"),
        ('\n@reads("Odd")\ndef odd(g, x):\n    return g.Add(x, [1, 2])', "in the reader's Add, the shapes"),
        ('\n@reads("Odd")\ndef odd(g, x):\n    g.Neg(x)', "returns nothing"),
    ],
)
def test_faulty_reader_gets_a_message(tmp_path, readers, code, words):
    assert words in refusal(model(tmp_path, "y = acme.Odd(x)"), readers=readers(code))


GAIN = """
import gains
@reads("Gain")
def gain(g, x):
    return g.Mul(x, gains.GAIN)
"""


def test_each_model_gets_the_modules_beside_its_own_reader_as_they_are_now(tmp_path):
    source = model(tmp_path, "y = acme.Gain(x)")
    for folder, gain, listed in [("a", 2, []), ("b", 3, ["gains.py"]), ("a", 4, [])]:
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "readers.py").write_text("from modelbuild.custom import reads" + GAIN)
        (tmp_path / folder / "gains.py").write_text(f"GAIN = {gain}.0")
        graph = read(source, readers=[tmp_path / folder / name for name in ("readers.py", *listed)])
        assert run_graph(graph, {"x": X})["y"].tolist() == (X * gain).tolist()


def test_a_module_from_elsewhere_must_be_listed(tmp_path, readers):
    (tmp_path / "common").mkdir()
    (tmp_path / "common/gains.py").write_text("GAIN = 2.0")
    source, files = (
        model(tmp_path, "y = acme.Gain(x)"),
        readers(f"\nimport sys; sys.path += [{str(tmp_path)!r} + '/common']{GAIN}"),
    )
    assert "gains.py, so a change to that file must rebuild the model" in refusal(source, readers=files)
    for listed in ("common", "common/gains.py"):
        assert ops(read(source, readers=[*files, tmp_path / listed])) == ["Mul"]
