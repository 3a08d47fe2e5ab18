import json

from modelbuild.graph.files import serialized
from modelbuild.targets.barracuda.loader import load
from tests.support.graphs import graph_of, weights
from tests.support.project import Project

SCONSTRUCT = """
policy = env.Model("build/policy", "policy.onnx", outputs_matching="y[01]", state={"memory": "y0"})
artifact = env.Barracuda("Assets/policy", policy, version="1.0")
env.UnityClass("Assets/Policy.cs", artifact)
"""


def test_a_recurrent_policy_that_samples_is_built_checked_and_given_a_class(tmp_path):
    def body(g, x, memory):
        hidden = g.Tanh(g.Add(g.Gemm(x, weights(4, 3), weights(4)), memory))
        return hidden, g.Multinomial(hidden), g.Sin(hidden)

    project = Project(tmp_path, SCONSTRUCT)
    project.write("policy.onnx", b"".join(serialized(graph_of(body, x=(-1, 3), memory=(-1, 4)))))
    assert "'y1', being random" in project.build().log
    worker = load(project / "Assets/policy.nn")
    assert [(tensor.name, tensor.shape) for tensor in worker.outputs] == [("y1", (-1, 1, 1, 1))]
    assert [(read.name, written.name) for read, written in worker.memories] == [("memory", "y0")]
    assert json.loads((project / "Assets/policy.nn.check.json").read_text())["passed"]
    assert 'public const string Output = "y0";' in (project / "Assets/Policy.cs").read_text()
