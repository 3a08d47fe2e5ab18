"""Running artifacts: the interface of a loaded one, its manifest, onnxruntime, and kernels in NumPy."""
