import numpy as np

from modelbuild.formats.equal_arrays import EqualArrays


def test_arrays_that_differ_only_outside_the_sample_are_told_apart():
    rows = np.eye(12, 100_000, 1, np.float32)
    found = EqualArrays()
    for index, row in enumerate(rows[:-1]):
        assert found.get(row) is None
        found.add(row, index)
    assert [found.get(row) for row in rows.copy()] == [*range(11), None]


def test_arrays_are_compared_by_their_bits():
    found = EqualArrays()
    found.add(np.float32([0, np.nan]), "first")
    assert (found.get(np.float32([0, np.nan])), found.get(np.float32([-0.0, np.nan]))) == ("first", None)
