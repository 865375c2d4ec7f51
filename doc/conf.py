"""Sphinx configuration."""

import sklearn_kertest

project = "sklearn-kertest"
author = "The sklearn-kertest developers"
copyright = author
release = sklearn_kertest.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
default_role = "literal"
exclude_patterns = ["_build", "_templates", "examples"]
templates_path = ["_templates"]

autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "auto_examples",
    "download_all_examples": False,
    "abort_on_example_error": True,
    "ignore_repr_types": r"matplotlib|sklearn",
    "write_computation_times": False,
}

html_theme = "furo"
html_title = f"{project} {release}"
