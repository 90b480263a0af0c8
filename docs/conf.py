"""`make docs` builds the manual from the repository's root, so that the pages' links also work as plain files."""

import re
from importlib import metadata

import tf_seg
from tf_seg import runtime

runtime.set_defaults()
vars(tf_seg).update({name: getattr(tf_seg, name) for name in tf_seg.__all__})  # autodoc sees no lazy name.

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


def add_contents(app, page, source):
    """The sidebar lists the pages of the README's table in its order. A page that the table lacks is an error."""
    if page == root_doc:
        pages = re.findall(r"\]\(([\w/-]+)\.(?:md|ipynb)\)", source[0].partition("## Manual")[2])
        contents = "\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {}\n{}\n```\n"
        source[0] += contents.format("Manual", "\n".join(pages)) + contents.format("API reference", "docs/api/*")


def keep_colons(app, kind, name, member, options, lines):
    """Napoleon takes all before a colon in a property's first line for its type, so an empty comment goes first."""
    if kind in ("property", "attribute") and lines:
        lines[:0] = ["..", ""]


def simplify_signature(app, kind, name, member, options, signature, result):
    """Sphinx cannot parse a signature with a dataclass's `<factory>`, or with the limits of pydantic's fields."""
    if hasattr(member, "model_fields"):
        return "(**fields)", result
    return signature and signature.replace("<factory>", "..."), result


def require_public_names(app, environment):
    if missing := {f"tf_seg.{name}" for name in tf_seg.__all__} - environment.domains["py"].objects.keys():
        raise LookupError(f"The API reference lacks {sorted(missing)}.")


def setup(app):
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", keep_colons, priority=0)
    app.connect("autodoc-process-signature", simplify_signature)
    app.connect("env-check-consistency", require_public_names)
