"""Model inputs from the user's files, one sample at a time."""

from modelbuild.quantize.samples.collection import Samples

__all__ = ["Samples"]
