import hashlib
import weakref

import numpy as np

from modelbuild.base.writing import hashing, write_chunks


def test_a_file_is_hashed_as_it_is_written_and_only_on_request(tmp_path):
    chunks = [b"head", memoryview(bytes(range(256)) * 4096), b"", *(bytes([n]) * 5000 for n in range(200))]
    with hashing() as digests:
        write_chunks(tmp_path / "hashed", chunks)
    write_chunks(tmp_path / "plain", chunks)
    assert (tmp_path / "hashed").read_bytes() == (tmp_path / "plain").read_bytes() == b"".join(chunks)
    assert digests == {str(tmp_path / "hashed"): hashlib.sha256(b"".join(chunks)).hexdigest()}


def test_few_chunks_of_a_stream_are_held_at_once(tmp_path):
    alive, counts = weakref.WeakValueDictionary(), []

    def chunks():
        for index in range(60):
            alive[index] = array = np.full(1 << 20, index, np.uint8)
            counts.append(len(alive))
            yield array.data

    with hashing() as digests:
        write_chunks(tmp_path / "large", chunks())
    assert max(counts) <= 6
    assert list(digests.values()) == [hashlib.sha256((tmp_path / "large").read_bytes()).hexdigest()]
