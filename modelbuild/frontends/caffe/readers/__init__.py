"""A reader for each of Caffe's layers, and for those of its common forks."""

from modelbuild.frontends.caffe.readers import dummy_data, elementwise, normalization, priors, shapes, spatial
from modelbuild.frontends.caffe.readers.table import reads

__all__ = ["dummy_data", "elementwise", "normalization", "priors", "reads", "shapes", "spatial"]
