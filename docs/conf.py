"""The Sphinx configuration. The source directory is the repository's root, so relative links work in both places."""

import sys
from pathlib import Path

import hbnlib

sys.path.insert(0, str(Path(__file__).with_name("_extensions")))

project = "hbnlib"
release = hbnlib.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc", "mathml", "public_api"]

root_doc = "docs/index"
include_patterns = ["docs/**", "notebooks/**", "data/README.md", "CHANGELOG.md"]
exclude_patterns = [".*", "runs", "**/.ipynb_checkpoints"]

myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True  # as in Jupyter, a displayed formula needs no blank line around it
myst_heading_anchors = 4
nb_execution_mode = "off"
smartquotes = False  # docstrings quote string values, which readers copy

default_role = "literal"  # docstrings mark code with single backticks
add_module_names = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autosummary_generate = False
numpydoc_show_class_members = False

templates_path = ["_templates"]
html_theme = "furo"
html_title = f"hbnlib {release}"
html_additional_pages = {"index": "redirect.html"}
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_math_renderer = "mathml"
html_copy_source = False
html_show_copyright = False
