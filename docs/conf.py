"""Sphinx's settings for the site, which `make docs` builds."""

import sys
from pathlib import Path

import dyad

sys.path.insert(0, str(Path(__file__).with_name("_site")))

project = "dyadrank"
project_copyright = author = "the dyadrank contributors"
release = dyad.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "mathml",
    "public_names",
    "repository_links",
]
exclude_patterns = ["_site"]
templates_path = ["_site/templates"]

# The pages are written as GitHub reads them.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
smartquotes = False

default_role = "code"
autodoc_typehints = "none"
autosummary_ignore_module_all = False
numpydoc_show_class_members = False
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"dyadrank {release}"
html_math_renderer = "mathml"
html_static_path = ["_site/static"]
html_css_files = ["site.css"]
html_copy_source = False
