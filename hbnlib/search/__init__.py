"""Structure search algorithms, on variables that are identified by integer indices."""
