"""Settings as users type them: YAML, read and checked with one-line errors."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from tf_seg.errors import TfSegError

_MOST_CHARACTERS = 100_000
_MOST_LEVELS = 16
_INDENT = re.compile(r"(?:^|(?<=:))[ \xa0]+", re.MULTILINE)
_MISREAD_NUMBER = re.compile(r"[-+]?0[\d_]+|.*:.*|.{100,}")


class _Loader(yaml.SafeLoader):
    """Safe YAML of a bounded size, with unique keys, and without YAML 1.1's dates, octals and base 60."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        # Editors indent with tabs, and web pages with no-break spaces. YAML takes neither for a space.
        self.buffer = _INDENT.sub(lambda gap: " " * len(gap[0]), self.buffer.expandtabs())

    def check_printable(self, data: str) -> None:
        # A file name that is not UTF-8 comes from the command line with surrogates in it.
        super().check_printable(data.encode(errors="replace").decode())

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        if tag.endswith("timestamp") or (tag.endswith(("int", "float")) and _MISREAD_NUMBER.fullmatch(value)):
            return self.DEFAULT_SCALAR_TAG  # The schema reads `010` as ten, and refuses `1:30` by its key.
        return tag

    def construct_document(self, node: yaml.Node) -> Any:
        size = 0
        for part in _expanded(node):
            if (size := size + 1 + len(part.value)) > _MOST_CHARACTERS:
                raise yaml.YAMLError("it is too long, with each *alias written out. Keep only the settings")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"{brief(name)} is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


def _expanded(node: yaml.Node, level: int = 0) -> Iterator[yaml.Node]:
    """A node and all within it, each as often as aliases repeat it."""
    if level > _MOST_LEVELS:
        raise RecursionError
    yield node
    if isinstance(node, yaml.CollectionNode):
        for child in chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value:
            yield from _expanded(child, level + 1)


def brief(value: object) -> str:
    """The start of a value, on one line, and in quotes if it holds what would not show."""
    text = str(value)
    text = text if text and text.isprintable() and text == text.strip() else repr(text)
    return text if len(text) <= 100 else f"{text[:100]}..."


def parse_yaml(text: str | bytes, where: str) -> Any:
    """The value of a YAML text. `where` names its source in a refusal."""
    try:
        return yaml.load(text, _Loader)
    except yaml.reader.ReaderError as error:
        problem = f"it has {error.character:#04x} at position {error.position}. Save it as plain text in UTF-8"
    except yaml.MarkedYAMLError as error:
        where += f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        problem = brief(error.problem)
    except yaml.YAMLError as error:
        problem = str(error)
    except RecursionError:
        problem = "its values are nested too deeply. Write lines of `key: value`"
    except ValueError, LookupError, AttributeError, TypeError, OverflowError:  # PyYAML lets these through.
        problem = "a value does not fit its !!tag, its 0x or its backslash. Put it in single quotes"
    raise TfSegError(f"{where} is not valid as settings in YAML: {problem}.")


def read_config(path: Path) -> dict[str, Any]:
    """The keys and values of a YAML file."""
    with path.open("rb") as file:
        text = file.read(_MOST_CHARACTERS + 1)
    if len(text) > _MOST_CHARACTERS:
        raise TfSegError(f"{path} is too long for settings. Name a file of `key: value` lines, such as `epochs: 40`.")
    values = parse_yaml(text, str(path)) or {}
    if not isinstance(values, dict):
        raise TfSegError(f"{path} must hold lines of `key: value`, such as `epochs: 40`.")
    return {str(key): value for key, value in values.items()}


def require_known(name: str, known: Collection[str], kind: str, advice: str = "") -> None:
    """Refuses a name that is not known, with the nearest one that is."""
    if name not in known:
        nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)
        hint = f" The nearest is {nearest[0]}." if nearest else ""
        raise TfSegError(f"{brief(name)} is not {kind}.{hint} {advice}".rstrip())


def validate[SchemaT: BaseModel](schema: type[SchemaT], values: Mapping[str, Any]) -> SchemaT:
    """An instance of `schema`, or a refusal that names the first bad key."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        found = "" if first["type"] == "missing" else f"={brief(first['input'])}"
        message = first["msg"].removeprefix("Value error, ")
        raise TfSegError(f"{brief(key)}{found}: {message}." if key else f"{message}.") from None
