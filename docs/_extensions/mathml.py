"""A Sphinx extension that renders formulas as MathML, which browsers display without a script or a network."""

import re

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

LOGGER = logging.getLogger(__name__)

# Patterns of valid LaTeX that docutils rejects or misreads, and their equivalents.
REWRITES = {
    r"\\tag\{([^}]*)\}": r"\\qquad\\text{(\1)}",
    r"\\dots\b": r"\\ldots",
    r"(\\[dt]?frac)\s*(\d)(\d)": r"\1{\2}{\3}",  # two digits are two arguments, not one number
    r"\\(?:hat|bar|tilde)\s*(?:\{[^{}]*\}|\\[a-zA-Z]+|\w)": r"{\g<0>{}}",  # or a subscript goes underneath
    r"\\(ln|log|exp|det)\s+(?!\\left)": r"\\\1\\,",  # Chromium puts no space after a function's name
}


def convert_formula(latex: str, is_block: bool) -> str:
    """Return the MathML of `latex`."""
    for pattern, replacement in REWRITES.items():
        latex = re.sub(pattern, replacement, latex)
    return tex2mathml(latex.strip(), as_block=is_block)


def visit_formula(translator: HTML5Translator, node: nodes.math | nodes.math_block) -> None:
    try:
        translator.body.append(convert_formula(node.astext(), isinstance(node, nodes.math_block)))
    except MathError as error:
        LOGGER.warning("Cannot convert the formula %r: %s", node.astext(), error, location=node)
    raise nodes.SkipNode


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_html_math_renderer("mathml", (visit_formula, None), (visit_formula, None))
    return {"parallel_read_safe": True}
