import pytest

FILES = {
    "digits.onnx": "weights",
    "digits.pb": "weights",
    '#1 $HOME\'s "best".onnx': "weights",
    "broken.onnx": "frontend: refuse",
    "faces/solver.prototxt": "settings",
    "faces/the_deploy.prototxt": "layers",
    "faces/iter_9.caffemodel": "weights",
    "words/saved_model.pb": "graph",
    "words/fingerprint.pb": "no model",
    "unzipped/config.json": "layers",
    "unzipped/model.weights.h5": "weights",
    "shipped/old.pb": "an artifact",
    "shipped/old.pb.json": "its manifest",
    ".venv/test.onnx": "not the user's",
}


@pytest.fixture
def project(toy):
    made = toy("")
    (made / "SConstruct").unlink()
    return made


def test_the_sconstruct_builds_every_model_that_can_be_built(project):
    for name, content in FILES.items():
        project.write(name, content)
    assert project.modelbuild("init", "--to", "barracuda").status == 0
    written = (project / "SConstruct").read_text()
    assert '# broken.onnx: the toy refuses\n# env.Barracuda("build/broken", "broken.onnx")\n' in written
    assert '["faces/the_deploy.prototxt", "faces/iter_9.caffemodel"]' in written
    project.build()
    built = [name for name in project.files("build") if name.endswith(".nn") and not name.startswith(".")]
    stems = ['#1 $HOME\'s "best"', "digits_onnx", "digits_pb", "faces/iter_9", "unzipped", "words"]
    assert built == [f"{stem}.nn" for stem in stems]


def test_it_needs_a_model_and_overwrites_nothing(project):
    assert project.modelbuild("init").status == 2
    assert project.files() == []
    project.write("a.onnx", "weights")
    project.write("SConstruct", "mine")
    assert project.modelbuild("init", project.root, cwd="..").status == 2
    assert project.contents("SConstruct") == [b"mine"]
