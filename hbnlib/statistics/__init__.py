"""Contingency counts, and the scores, mutual information and independence tests that are computed from data."""
