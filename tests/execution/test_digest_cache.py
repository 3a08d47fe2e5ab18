import hashlib
import os
import time

from modelbuild.execution.digest_cache import DigestCache, joint_stamp
from tests.support.waiting import until


def test_a_settled_file_is_read_once_across_builds(tmp_path):
    file, reads = tmp_path / "model", []
    file.write_text("weights")
    os.utime(file, (1e9, 1e9))
    until(lambda: time.time() > file.stat().st_ctime + 0.1)
    for _ in range(2):
        digest_cache = DigestCache(tmp_path / "memo")
        assert digest_cache.fact(file, "size", lambda path: reads.append(path) or 7) == 7
        digest_cache.save()
    assert reads == [file]


def test_rewrites_within_one_tick_of_the_clock_are_seen(tmp_path):
    file, digest_cache = tmp_path / "model", DigestCache()
    for content in (b"%03d" % number for number in range(200)):
        file.write_bytes(content)
        assert digest_cache.digest(file) == hashlib.sha256(content).hexdigest()


def test_a_file_that_is_gone_has_no_digest_and_is_forgotten(tmp_path):
    file, digest_cache = tmp_path / "short-lived", DigestCache(tmp_path / "memo")
    file.touch()
    digest_cache.record(file, "digest", file.stat())
    file.unlink()
    assert digest_cache.digest(file) is None
    digest_cache.save()
    assert "short-lived" not in (tmp_path / "memo").read_text()


def test_a_digest_is_not_recorded_for_a_file_that_another_build_has_replaced(tmp_path):
    ours, theirs, digest_cache = tmp_path / "ours", tmp_path / "theirs", DigestCache()
    ours.write_text("ours")
    theirs.write_text("theirs")
    written = ours.stat()
    theirs.replace(ours)
    digest_cache.record(ours, "our digest", written)
    assert digest_cache.digest(ours) == hashlib.sha256(b"theirs").hexdigest()


def test_a_joint_stamp_changes_when_any_file_changes_comes_or_goes():
    old, new, added = [5, 10, 10, 1], [5, 90, 90, 2], [5, 10, 20, 3]
    groups = [[old, new], [old], [old, new, added], [[6, 10, 10, 1], new], [[5, 10, 11, 1], new]]
    assert len({tuple(joint_stamp(group)) for group in groups}) == len(groups)
