"""Quantized tensors: their formats, and the recipes of the libraries that people use."""
