"""Cache entries are Bazel's `ActionResult`, and no damage to one goes unnoticed."""

import pytest

from modelbuild.execution.entry import Blob, decode, encode
from modelbuild.formats.protobuf import schema

KEY = "ab" * 32
BLOBS = [Blob("1" * 64, 300_000_000), Blob("2" * 64, 0)]
ENTRY = encode(KEY, BLOBS)

_FIELDS_OF_THE_API = """
message Digest { optional string hash = 1; optional int64 size_bytes = 2; }
message OutputFile { optional string path = 1; optional Digest digest = 2; }
message Metadata { optional string worker = 1; }
message ActionResult { repeated OutputFile output_files = 2; optional Metadata execution_metadata = 9; }
"""


def test_an_entry_survives_a_server_that_parses_and_rewrites_it(tmp_path):
    (tmp_path / "api.proto").write_text(_FIELDS_OF_THE_API)
    result = schema.messages(tmp_path / "api.proto")["ActionResult"].FromString(ENTRY)
    assert [(file.digest.hash, file.digest.size_bytes) for file in result.output_files] == BLOBS
    result.execution_metadata.worker = "cache"
    result.output_files[1].digest.ClearField("size_bytes")  # as proto3 does with a zero
    assert decode(KEY, result.SerializeToString()) == BLOBS


def test_an_entry_is_bound_to_its_key():
    assert decode("cd" * 32, ENTRY) is None


def test_every_truncation_is_noticed():
    assert all(decode(KEY, ENTRY[:size]) is None for size in range(len(ENTRY)))


@pytest.mark.parametrize("bit", range(8))
def test_no_flipped_bit_gives_other_files(bit):
    for position in range(len(ENTRY)):
        damaged = bytearray(ENTRY)
        damaged[position] ^= 1 << bit
        assert decode(KEY, bytes(damaged)) in (None, BLOBS)
