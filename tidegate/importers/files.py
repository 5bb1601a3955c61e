"""Reading a source file, within limits."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from tidegate.importers.report import Report, Unimportable

_MAX_BYTES = 5_000_000
MAX_VALUES = 50_000
_MAX_DEPTH = 50
_MAX_CHARACTERS = 4 * _MAX_BYTES
_FROM_PASTING = {
    "\N{LEFT DOUBLE QUOTATION MARK}": "curly quotes",
    "\N{NO-BREAK SPACE}": "a no-break space",
    "\x1b": "a terminal's colour codes",
    "```": "a Markdown fence",
}


def read(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise Unimportable("the file is over the limit of 5 MB")
    if b"\0" in content:
        raise Unimportable(
            "it has NUL bytes, so it is not UTF-8 text; if it is a cluster's definition, save it as UTF-8"
        )
    # A stray byte in a comment does no harm. One that reaches the result is refused there.
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def syntax_error(text: str, language: str, line: int, problem: str) -> Unimportable:
    """It never quotes the file, which may hold a password."""
    lines = text.split("\n")[:line]
    hint = "; it has a tab" if language == "YAML" and "\t" in lines[-1] else ""
    for mark, name in _FROM_PASTING.items():
        # YAML can take a stray character for a part of a key, and stumble only at the next key.
        for number, each in list(enumerate(lines, 1))[-10:]:
            hint = f"; line {number} has {name}" if mark in each.partition("#")[0] else hint
    return Unimportable(f"line {line}: not valid {language}: {problem}{hint}")


class _Loader(yaml.CSafeLoader):
    """Scalars stay text: YAML itself reads the time limit 24:00:00 as 86400, and the version 2.10 as 2.1."""

    report: Report

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    self.report.warn(
                        f"line {key.start_mark.line + 1}", f"{key.value} replaces an earlier one"
                    )
                seen.add(key.value)
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


for _tag in ("bool", "int", "float", "timestamp", "value", "binary"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.yaml_constructors["tag:yaml.org,2002:str"])


def load_yaml(text: str, report: Report) -> object:
    try:
        _check_size(text)
        loader = _Loader(text)
        loader.report = report
        documents = []
        while loader.check_node():
            documents.append(loader.get_data())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise syntax_error(text, "YAML", line, error.problem or "") from None
    except yaml.YAMLError:
        raise Unimportable("not valid YAML: it has a control character") from None
    documents = [each for each in documents if each is not None]
    if len(documents) > 1:
        raise Unimportable("it holds several YAML documents; give one")
    return documents[0] if documents else None


def _check_size(text: str) -> None:
    """Counts what each alias stands for, before anything is built."""
    values = characters = 0
    sizes: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            inside_itself = any(anchor == event.anchor for anchor, _, _ in opened)
            more = (MAX_VALUES, 0) if inside_itself else sizes.get(event.anchor, (1, 0))
            values, characters = values + more[0], characters + more[1]
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1, len(event.value)
            values, characters = values + 1, characters + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = opened.pop()
            sizes[anchor] = values - values_before, characters - characters_before
        if values > MAX_VALUES or characters > _MAX_CHARACTERS or len(opened) > _MAX_DEPTH:
            raise Unimportable(
                f"with its aliases expanded, it is too large: the limits are {MAX_VALUES:,} values, "
                f"{_MAX_CHARACTERS // 10**6} MB and {_MAX_DEPTH} levels"
            )
