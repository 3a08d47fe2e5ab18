"""Fixtures that more than one area uses."""

import pytest

from tests.support.toy import copy_with_toy_stages, toy_project


@pytest.fixture(scope="session")
def toy_package(tmp_path_factory):
    return copy_with_toy_stages(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def toy(tmp_path, toy_package):
    """Makes a project that is built with toy stages: `toy(body, folder="one", a="the content of a.onnx")`."""
    return lambda body, folder="project", **models: toy_project(tmp_path / folder, toy_package, body, **models)
