"""Build the manual with: sphinx-build -W docs docs/_build"""

import tram

project = "tram"
release = tram.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "matplotlib.sphinxext.plot_directive",
]
exclude_patterns = ["_build"]
myst_heading_anchors = 3

autodoc_typehints = "none"
autodoc_member_order = "groupwise"

plot_formats = [("png", 110)]
plot_html_show_formats = False
plot_html_show_source_link = False
plot_rcparams = {"figure.figsize": (7, 4), "figure.constrained_layout.use": True}
plot_apply_rcparams = True

html_theme = "pydata_sphinx_theme"
html_title = "tram"
html_show_copyright = False
html_show_sourcelink = False
