"""Settings as users type them: YAML files and KEY=VALUE pairs, checked with one-line errors."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from tf_seg.errors import TfSegError

SchemaT = TypeVar("SchemaT", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """YAML requires unique keys, but PyYAML would keep the last in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise TfSegError(f"{where}{line} is not valid UTF-8 YAML: {problem}.") from None


def read_config(path: Path) -> dict[str, Any]:
    """The keys and values of a YAML file."""
    values = _parse(path.read_bytes(), str(path)) or {}
    if not isinstance(values, dict):
        raise TfSegError(f"{path} must hold lines of `key: value`, such as `epochs: 40`.")
    return {str(key): value for key, value in values.items()}


def parse_assignments(pairs: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` pairs, each value read as YAML."""
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise TfSegError(f"--set {pair} has no value. Write it as KEY=VALUE, such as epochs=40.")
        values[key.strip()] = _parse(value, f"--set {pair}")
    return values


def require_known(name: str, known: Collection[str], kind: str) -> None:
    """Refuses a name that is not known, with the nearest one that is."""
    if name not in known:
        nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)
        raise TfSegError(f"{name} is not {kind}." + (f" The nearest is {nearest[0]}." if nearest else ""))


def validate(schema: type[SchemaT], values: Mapping[str, Any]) -> SchemaT:
    """An instance of `schema`, or a refusal that names the first bad key."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        found = "" if first["type"] == "missing" else f"={first['input']}"
        message = first["msg"].removeprefix("Value error, ")
        raise TfSegError(f"{key}{found}: {message}." if key else f"{message}.") from None
