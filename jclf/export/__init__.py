"""A trained model as an ONNX file, made by tracing the code that predicts."""
