"""Kaldi models, in the dialect of ONNX that kaldi2onnx writes."""
