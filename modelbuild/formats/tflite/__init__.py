"""The .tflite file of LiteRT, formerly TensorFlow Lite."""
