"""Graph algorithms that use no data.

In an adjacency matrix, `arcs[a, b]` is the arc a -> b, and an undirected edge is stored in both directions.
"""
