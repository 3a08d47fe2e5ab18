import numpy as np
import pytest

from modelbuild.formats.row_major import flat_bytes, row_major


@pytest.mark.parametrize("shape", [(), (0, 128), (3, 5), (70, 128), (70, 129), (2, 3, 4)])
def test_a_transposed_array_keeps_its_elements(shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape).T
    copied = row_major(array)
    assert (copied.shape, copied.flags.c_contiguous) == (array.shape, True)
    assert flat_bytes(array).tobytes() == copied.tobytes() == array.tobytes()


def test_a_row_major_array_is_not_copied():
    array = np.ones((256, 256), np.float32)
    assert np.shares_memory(flat_bytes(array), array)
