from dataclasses import replace

import pytest

from modelbuild.targets.onnx.target import TARGET


@pytest.fixture
def in_16_bits(monkeypatch):
    """Quantizes a bench for Onnx as if that had uint16 activations, and any other changes to its configuration."""

    def quantize(bench, **changes):
        def config(options):
            return replace(TARGET.quantization(options), activations="uint16", **changes)

        with monkeypatch.context() as patch:
            patch.setattr("modelbuild.targets.onnx.target.TARGET", replace(TARGET, quantization=config))
            return bench.quantize("onnx")

    return quantize
