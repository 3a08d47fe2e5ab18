"""SavedModel folders and Keras files, made into frozen GraphDefs. Only this package imports TensorFlow."""
