"""LiteRT models, formerly TensorFlow Lite."""
