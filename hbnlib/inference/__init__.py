"""The parts of a network, and probabilistic inference on them."""
