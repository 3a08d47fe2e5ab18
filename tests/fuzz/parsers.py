"""The parsers that we wrote, as fuzzing targets: any bytes must give a result or a ModelError.

    pip install atheris
    python -m tests.fuzz.parsers PARSER [-max_total_time=60] [other libFuzzer flags]

Save each finding in tests/data/fuzz/PARSER/, where the tests replay it.
"""

import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(include=["modelbuild", "yaml"]) if __name__ == "__main__" else nullcontext():
    from modelbuild import ModelError
    from modelbuild.execution.digest_cache import DigestCache
    from modelbuild.execution.inputs import files_of_model
    from modelbuild.formats.onnx import container
    from modelbuild.formats.protobuf import wire
    from modelbuild.plan.deployment.description import describe
    from modelbuild.quantize.range_file import read_ranges
    from modelbuild.quantize.statistics import Statistics
    from modelbuild.runtime.manifest import Manifest
    from modelbuild.shipping.release import verify
    from modelbuild.targets.barracuda import reader

DATA = Path(__file__).parents[1] / "data"

# Each parser of a file, and a pattern for its valid samples.
PARSERS = {
    "wire": (
        lambda path: (files_of_model(path, DigestCache()), container.split(wire.mapped(path))),
        "sources/onnx_*/*.onnx",
    ),
    "barracuda": (lambda path: reader.read(wire.mapped(path)), "barracuda/accepted/*/model.nn"),
    "lock": (Statistics.read, "quantize/*.lock"),
    "ranges": (read_ranges, "fuzz/ranges.txt"),
    "deployment": (lambda path: describe(path.read_bytes()), "fuzz/deployment.yml"),
    "manifest": (Manifest.read, "fuzz/manifest-format-1.json"),
    "release": (verify, "shipping/*.zip"),
}


def samples(parser):
    return sorted(DATA.glob(PARSERS[parser][1]))


def parse(parser, content, path):
    path.write_bytes(content)
    with suppress(ModelError):
        PARSERS[parser][0](path)


if __name__ == "__main__":
    program, chosen, *flags = sys.argv
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as scratch:
        for index, sample in enumerate(samples(chosen)):
            Path(corpus, str(index)).write_bytes(sample.read_bytes())
        atheris.Setup(
            [program, corpus, "-timeout=10", *flags], lambda content: parse(chosen, content, Path(scratch, "file"))
        )
        atheris.Fuzz()
