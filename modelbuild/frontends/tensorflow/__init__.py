"""TensorFlow: GraphDefs are read without TensorFlow; SavedModel and Keras files are first frozen with it."""
