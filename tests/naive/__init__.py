"""Unoptimized reference implementations of the library's algorithms, which share no code with it."""
