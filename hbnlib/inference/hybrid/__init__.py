"""Inference with continuous variables, in blocks that are conditionally independent given the evidence."""
