"""Standard ONNX, as onnxruntime, Sentis and Qualcomm's tools read it."""
