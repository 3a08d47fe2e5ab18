"""Caffe models: a prototxt and a caffemodel, in either layer form."""
