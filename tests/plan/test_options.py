"""Options take the forms that people write, and refuse the rest by name."""

import numpy as np
import pytest

from modelbuild.base.errors import UsageError
from modelbuild.cli.flags import locate
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.pipeline import MODEL_OPTIONS, target_options
from modelbuild.spec.options import resolve

TABLE = {**MODEL_OPTIONS, **target_options(TARGETS["netdef"])}


@pytest.mark.parametrize(
    ("name", "written", "meant"),
    [
        ("precision", "FP16", "fp16"),
        ("precision", None, "fp32"),
        ("version", 1.0, "1.0"),
        ("winograd", "4", 4),
        ("obfuscate", 1, True),
        ("outputs", "scores", ["scores"]),
        ("outputs", ("b", "a"), ["b", "a"]),
        ("inputs", {"x": (None, 3)}, {"x": [None, 3]}),
        ("inputs", {"x": np.array([-1, 3]), "scalar": []}, {"x": [None, 3], "scalar": []}),
        ("constants", {"training": False, "k": np.float32(2)}, {"training": False, "k": 2.0}),
        ("check", {"min_cosine": 1, "max_error": 0}, {"max_error": 0.0, "min_cosine": 1.0}),
        ("budget", {"bytes": 4e6}, {"bytes": 4_000_000}),
    ],
)
def test_each_meaning_has_one_form(name, written, meant):
    assert repr(resolve(TABLE, {name: written}, locate)[name]) == repr(meant)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"output": ["y"]}, "Did you mean 'outputs'"),
        ({"zzz": 1}, "There are: inputs, outputs"),
        ({"precision": "int8"}, "expected 'fp32' or 'fp16' or 'uint8'"),
        ({"obfuscate": "no"}, "True or False"),
        ({"outputs": []}, "a list of names"),
        ({"outputs": {"a", "b"}}, "a list of names"),
        ({"outputs_matching": "("}, "not a regular expression"),
        ({"inputs": [1, 3]}, "a dict from tensor names to shapes"),
        ({"inputs": {"x": [1, None]}}, "for 'x', only the first size"),
        ({"inputs": {"x": [1, -2]}}, "for 'x', expected a list of sizes"),
        ({"inputs": {"x": "1,3"}}, "for 'x'"),
        ({"constants": {"k": "2"}}, "for 'k'"),
        ({"check": {"max_eror": 1}}, "Did you mean 'max_error'"),
        ({"check": {"min_cosine": 98}}, "from -1 to 1"),
        ({"check": {"max_error": float("nan")}}, "max_error"),
        ({"check": "yes"}, "True or False, or a dict"),
        ({"lock": ["a", "b"]}, "expected a path"),
    ],
)
def test_a_wrong_option_is_explained(given, words):
    with pytest.raises(UsageError, match=words):
        resolve(TABLE, given, locate)
