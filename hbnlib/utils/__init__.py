"""Compilation, the execution context, argument validation, constants and atomic writing."""
