"""`make docs` builds the manual from the repository's root, so that the pages' links also work as plain files."""

import re
from importlib import metadata

from tf_seg import runtime

runtime.set_defaults()

project = "tf-seg"
release = metadata.version(project)
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/api/*.rst", "examples/*.ipynb"]
exclude_patterns = [".*", "build", "data", "runs"]  # not worth searching

myst_heading_anchors = 4
nb_execution_mode = "off"  # The tests execute the notebook.

default_role = "literal"
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["wide.css"]
html_css_files = ["wide.css"]
smartquotes = False  # They would make a dash of an option's two hyphens.


def add_contents(app, page, source):
    """The sidebar lists the pages of the README's table in its order. A page that the table lacks is an error."""
    if page == root_doc:
        pages = re.findall(r"\]\(([\w/-]+)\.(?:md|ipynb)\)", source[0].partition("## Manual")[2])
        contents = "\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {}\n{}\n```\n"
        source[0] += contents.format("Manual", "\n".join(pages)) + contents.format("API reference", "docs/api/*")


def setup(app):
    app.connect("source-read", add_contents)
