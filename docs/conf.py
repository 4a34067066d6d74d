"""Sphinx configuration. `nox -s docs` builds the manual."""

project = "gpudr"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_typehints = "none"  # the docstrings give array shapes, which annotations cannot
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator,_MetadataRequester"}
napoleon_use_ivar = True
default_role = "literal"


def skip_inherited_member(app, what, name, member, skip, options):
    """Leave scikit-learn's own methods to its manual, which their docstrings link into."""
    return skip or (getattr(member, "__module__", None) or "").startswith("sklearn")


def setup(app):
    app.connect("autodoc-skip-member", skip_inherited_member)
