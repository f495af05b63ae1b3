"""Keras models on podring and on TensorFlow."""
