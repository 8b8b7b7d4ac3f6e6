"""Plots of graphs and of their distributions."""

from hbnlib.plots.bars import marginals
from hbnlib.plots.figures import html, png, save, svg
from hbnlib.plots.graphs import comparison, graph
from hbnlib.plots.style import COLOURS, use_style

__all__ = ["COLOURS", "comparison", "graph", "html", "marginals", "png", "save", "svg", "use_style"]
