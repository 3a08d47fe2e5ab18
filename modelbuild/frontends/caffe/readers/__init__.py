"""A reader for each of Caffe's layers, and for those of its common forks."""

from modelbuild.frontends.caffe.readers import elementwise, generators, normalization, recurrent, shapes, spatial
from modelbuild.frontends.caffe.readers.table import reads

__all__ = ["elementwise", "generators", "normalization", "reads", "recurrent", "shapes", "spatial"]
