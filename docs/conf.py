"""Sphinx's settings. `make docs` runs the chapters first, and writes them to docs/course/."""

from importlib import metadata

from docutils import nodes
from sphinx.application import Sphinx

project = html_title = "TensorCraft"
release = metadata.version("tensorcraft")
author = copyright = "The TensorCraft authors"

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx_copybutton"]
html_theme = "furo"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_sourcelink = html_copy_source = False
highlight_language = "text"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_merge_streams = True

default_role = "code"  # docstrings set code in single backticks
autodoc_default_options = {"members": True}
autodoc_typehints = "none"


def _highlight_cuda_cells(app: Sphinx, doctree: nodes.document) -> None:
    for block in doctree.findall(nodes.literal_block):
        if block.astext().startswith(("%%cuda", "%%exercise")):
            block["language"] = "cuda"


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _highlight_cuda_cells)
