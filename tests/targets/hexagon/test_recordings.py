"""The simulator against what the real library did."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import modelbuild
from modelbuild.runtime import detection, running

DATA = Path(__file__).parents[2] / "data/hexagon"


@cache
def recordings(kind):
    cases = {}
    with np.load(DATA / f"{kind}.npz") as archive:
        for key, array in archive.items():
            case, part, name = [*key.split("/", 2), ""][:3]
            cases.setdefault(case, {}).setdefault(part, {})[name] = array
    return cases


def written(case, folder):
    (folder / "model.pb").write_bytes(case["graph"][""].tobytes())
    (folder / "model.data").write_bytes(case["weights"][""].tobytes())
    return folder / "model.pb"


@pytest.mark.parametrize("name", recordings("accepted"))
def test_gives_the_librarys_numbers(name, tmp_path):
    case = recordings("accepted")[name]
    got = modelbuild.run(written(case, tmp_path), case["input"], raw=True)
    assert list(got) == list(case["output"])
    for output, wanted in case["output"].items():
        np.testing.assert_allclose(got[output], wanted, rtol=0, atol=case["tolerance"][output], strict=True)


@pytest.mark.parametrize("name", recordings("rejected"))
def test_refuses_what_the_library_refuses_or_gets_wrong(name, tmp_path):
    case = recordings("rejected")[name]
    with pytest.raises(modelbuild.ModelError):
        modelbuild.run(written(case, tmp_path), case["input"], raw=True)


@pytest.mark.parametrize("name", ["io_two_inputs_three_outputs", "split_depth_3", "legacy_autoquantize"])
def test_traces_each_tensor_that_it_lists(name, tmp_path):
    case = recordings("accepted")[name]
    program = running.load(written(case, tmp_path), "hexagon")
    listed = {tensor.name: tensor.shape for operation in program.operations() for tensor in operation.outputs}
    assert {name: array.shape for name, array in program.trace(case["input"]).items()} == listed


def test_a_damaged_file_gives_a_message_or_a_result(tmp_path):
    case = recordings("accepted")["net_inverted_residual"]
    path, random, refusals = written(case, tmp_path), np.random.default_rng(0), 0
    for attempt in range(200):
        damaged = case["graph"][""].copy()
        damaged[random.integers(len(damaged))] = random.integers(128)
        path = path.with_name(f"{attempt}.pb")
        path.write_bytes(damaged.tobytes())
        path.with_suffix(".data").write_bytes(case["weights"][""].tobytes())
        try:
            detection.load(path).operations()
            modelbuild.run(path, case["input"], raw=True)
        except modelbuild.ModelError:
            refusals += 1
    assert refusals > 50
