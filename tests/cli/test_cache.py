import hashlib
import json
import os
import time

import pytest

from modelbuild.cli import main
from modelbuild.execution.cache import ACTIONS, CacheTier
from modelbuild.execution.call import StepResult
from modelbuild.execution.folder_store import FolderStore

DAY = 24 * 3600


class Filled:
    """Entries of 100 kB each, last used 1, 2 and 3 days ago, beside a file of SCons' own."""

    def __init__(self, folder, capsys):
        self.store, self._file, self._capsys = FolderStore(folder / "cache"), folder / "output", capsys
        self._shelf = CacheTier(self.store, writable=True)
        for age in (1, 2, 3):
            self._file.write_bytes(content := bytes([age]) * 100_000)
            self._shelf.store(str(age) * 64, [self._file], StepResult([hashlib.sha256(content).hexdigest()], []))
            os.utime(self.store.path(ACTIONS, str(age) * 64), (time.time() - age * DAY,) * 2)
        (folder / "cache/config").write_text("{}")

    def report(self, *flags):
        assert main(["cache", self.store.name, "--json", *flags]) == 0
        return json.loads(self._capsys.readouterr().out)

    def has(self, age):
        return bool(self._shelf.fetch(str(age) * 64, [self._file]))


@pytest.fixture
def cache(tmp_path, capsys):
    return Filled(tmp_path, capsys)


def test_showing_removes_nothing(cache, capsys):
    assert main(["cache", cache.store.name]) == 0
    assert capsys.readouterr().out.endswith(": 3 steps, 0.3 MB\n")
    assert cache.report()["entries"] == 3


def test_pruning_by_size_keeps_what_was_last_used(cache):
    assert cache.has(3)
    report = cache.report("--max-size", "0.25MB")
    assert (report["entries"], report["removed"]["entries"]) == (2, 1)
    assert 200_000 < report["bytes"] <= 250_000
    assert [cache.has(age) for age in (1, 2, 3)] == [True, False, True]


def test_pruning_by_age_drops_damaged_entries_too(cache):
    cache.store.path(ACTIONS, "1" * 64).write_bytes(b"damage")
    assert cache.report("--max-age", "2.5")["entries"] == 1
    assert cache.has(2)


def test_emptying_leaves_what_is_not_ours(cache, tmp_path):
    assert cache.report("--max-size", "0")["bytes"] == 0
    assert (tmp_path / "cache/config").exists()


def test_wrong_calls(tmp_path):
    assert main(["cache", str(tmp_path / "absent")]) == 2
    with pytest.raises(SystemExit, match="2"):
        main(["cache", str(tmp_path), "--max-size", "lots"])
