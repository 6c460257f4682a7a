"""Model files, their migrations, Keras's formats and ONNX."""
