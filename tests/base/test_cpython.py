import gc

import pytest

from modelbuild.base.cpython import collect_rarely, with_room_for_frames


@pytest.mark.parametrize(("before", "after"), [(700, 200_000), (0, 0), (10**6, 10**6)])
def test_collections_become_rarer_and_never_more_frequent(before, after):
    original = gc.get_threshold()
    try:
        gc.set_threshold(before)
        collect_rarely()
        assert gc.get_threshold()[0] == after
    finally:
        gc.set_threshold(*original)


def test_work_in_a_huge_frame_returns_and_raises_as_usual():
    assert with_room_for_frames(lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        with_room_for_frames(lambda: 1 / 0)
