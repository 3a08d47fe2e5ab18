"""The LiteRT target: a .tflite file for the CPU or the GPU."""
