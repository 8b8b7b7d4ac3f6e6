"""Causal inference: adjustment sets, effect estimators and tests of a graph's implied independencies."""
