"""Python's collector of cyclic garbage, tuned for processes that import much, build large graphs and free little."""

import gc

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # in place of 700


def collect_rarely() -> None:
    threshold = gc.get_threshold()[0]
    gc.set_threshold(threshold and max(threshold, _OBJECTS_BETWEEN_COLLECTIONS))  # zero turns it off
