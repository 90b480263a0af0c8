"""A page that holds its own style, scripts and data, and so opens offline."""

import html
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from tf_seg.errors import printable


def asset(name: str) -> str:
    return files("tf_seg.report").joinpath("assets", name).read_text(encoding="utf-8")


def render_page(title: str, data: Mapping[str, Any], scripts: Sequence[str]) -> str:
    """The scripts find `data` in the constant `DATA`, and put its strings on the page as text only."""
    return Template(asset("page.html")).substitute(
        title=html.escape(printable(title)),
        style=asset("page.css"),
        data=json.dumps(_shown(data), allow_nan=False, separators=(",", ":")).replace("<", r"\u003c"),
        scripts="\n".join(f"<script>{script}</script>" for script in (asset("viewer.js"), *scripts)),
    )


def _shown(value: Any) -> Any:
    """The same data, with names as the terminal shows them."""
    if isinstance(value, Mapping):
        return {printable(key): _shown(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shown(item) for item in value]
    return printable(value) if isinstance(value, str) else value
