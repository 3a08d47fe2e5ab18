import random

import pytest

from modelbuild import ModelError
from tests.fuzz.parsers import DATA, PARSERS, parse, samples

FINDINGS = sorted(DATA.glob("fuzz/*/*"))


@pytest.mark.parametrize("parser", PARSERS)
def test_valid_samples_are_read_and_damaged_ones_give_no_other_error(parser, tmp_path):
    assert all(PARSERS[parser][0](sample) for sample in samples(parser))
    chance = random.Random(0)
    for attempt in range(150):
        content = bytearray(chance.choice(samples(parser)).read_bytes())
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(content))
            content[at : at + chance.randint(0, 3)] = chance.randbytes(chance.randint(0, 3))
        parse(parser, content, tmp_path / str(attempt))


@pytest.mark.parametrize("finding", FINDINGS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_what_fuzzing_found_is_a_clear_error(finding):
    with pytest.raises(ModelError):
        PARSERS[finding.parent.name][0](finding)
