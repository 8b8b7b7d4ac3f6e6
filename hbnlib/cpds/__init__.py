"""Conditional probability distributions (CPDs), their estimation and the selection among them."""
