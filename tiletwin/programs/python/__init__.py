"""Triton and Gluon scripts: a Triton driver, and a "cuda" for torch's CPU build."""
