"""The one reader of YAML and JSON files. Every value remembers its place and the text that was typed."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from job_controller.errors import ControllerError

SIZE_LIMIT = 4 * 1024 * 1024
DEPTH_LIMIT = 100
VALUE_LIMIT = 200_000
TEXT_LIMIT = 4 * SIZE_LIMIT

_TOO_DEEP = f"This is nested more than {DEPTH_LIMIT} levels deep, the limit. Flatten it."
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30}(e[-+][0-9]{1,3})?)?")
_LIKE_A_NUMBER = re.compile(r"[-+]?(\.|[0-9])[\w.:+-]{0,100}", re.ASCII)
_RESOLVER = yaml.resolver.Resolver()


class Unquoted(str):
    """Typed without quotes, such as 2.50 or 010. A workflow language may read it as a number."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Node:
    value: Any
    """A scalar, a list of nodes, or a dict from text to nodes."""
    source: str
    line: int = 0
    """For a mapping's value, the line of its key."""
    text: str | None = None
    """A scalar as it was typed."""

    @classmethod
    def of(cls, data: Any, source: str, line: int = 0) -> "Node":
        """For data that came from no file."""
        if isinstance(data, Node):
            return data
        if isinstance(data, Mapping):
            return cls({str(key): cls.of(item, source, line) for key, item in data.items()}, source, line)
        if isinstance(data, list | tuple):
            return cls([cls.of(item, source, line) for item in data], source, line)
        return cls(data, source, line, str(data) if isinstance(data, str | int | float | Path) else None)

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source

    def error(self, message: str) -> ControllerError:
        return ControllerError(f"{self.place}: {message}")

    def data(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.data() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.data() for node in self.value]
        return self.value

    def as_mapping(self, what: str) -> dict[str, "Node"]:
        """An empty value counts as an empty mapping."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping. Write `key: value` lines, with a space after ':'.")
        return self.value

    def as_list(self, what: str) -> list["Node"]:
        """A single scalar counts as a list of one."""
        if isinstance(self.value, dict):
            raise self.error(f"{what} must be a list. Begin each item with '- '.")
        if isinstance(self.value, list):
            return self.value
        return [] if self.value is None else [self]

    def as_text(self, what: str) -> str:
        if self.value is None:
            raise self.error(f"{what} is empty. Give it a value.")
        if self.text is None:
            raise self.error(
                f"{what} must be text, not a list or mapping. "
                "Put it in quotes if it holds ': ' or begins with [ or {."
            )
        return self.text


class Budget:
    """Counts what a document holds once its aliases and references are written out."""

    def __init__(self) -> None:
        self.values = 0
        self.characters = 0

    def spend(self, node: Node, depth: int) -> None:
        """For the node itself, without what it holds."""
        self.values += 1
        self.characters += len(node.text or "")
        if isinstance(node.value, dict):
            self.characters += sum(map(len, node.value))
        if depth > DEPTH_LIMIT:
            raise node.error(_TOO_DEEP)
        if self.values > VALUE_LIMIT or self.characters > TEXT_LIMIT:
            raise node.error(
                f"With aliases and references written out, this is over the limit of {VALUE_LIMIT} values "
                f"and {TEXT_LIMIT >> 20} MiB of text. Move bulk data to an input file."
            )

    def spend_all(self, node: Node, depth: int) -> None:
        self.spend(node, depth)
        if isinstance(node.value, dict | list):
            for inner in node.value.values() if isinstance(node.value, dict) else node.value:
                self.spend_all(inner, depth + 1)


def read_yaml(path: Path, named_by: Node | None = None) -> Node:
    return parse_yaml(read_bytes(path, named_by), str(path))


def read_text(path: Path) -> str:
    """A small file that another program parses."""
    return decoded(read_bytes(path), str(path))


def read_bytes(path: Path, named_by: Node | None = None) -> bytes:
    """Enough of it for `decoded` to tell that it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(SIZE_LIMIT + 1)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"Cannot read {path}: {cause}. Check the path and its permissions."
        raise named_by.error(message) if named_by else ControllerError(message) from None


def decoded(content: bytes, source: str) -> str:
    """In the encodings that YAML has."""
    with _explained(content, source):
        return str(Reader(content).prefix(len(content))).strip("\ufeff\0")


def parse_yaml(content: bytes, source: str) -> Node:
    with _explained(content, source):
        return _Composer(yaml.parse(content, _PARSER), source).document()


@contextmanager
def _explained(content: bytes, source: str) -> Iterator[None]:
    if len(content) > SIZE_LIMIT:
        raise ControllerError(
            f"{source} is larger than {SIZE_LIMIT >> 20} MiB, the limit. Shorten it, or move bulk data out."
        )
    try:
        yield
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, decoded(content, source), source) from None
    except ReaderError as error:
        place = Node(None, source, content.count(b"\n", 0, error.position) + 1)
        cure = "Save it as UTF-8, with no control characters."
        raise place.error(f"This is not text in UTF-8 or UTF-16: {error.reason}. {cure}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ControllerError(f"{source} is not valid YAML: {error}. Correct it.") from None


def spelled_like(word: str, known: Collection[str]) -> str | None:
    """The one known word that this is, apart from letter case and '-' for '_'."""
    if word in known:
        return word
    fitting = [other for other in known if _fold(other) == _fold(word)]
    return fitting[0] if len(fitting) == 1 else None


def suggestion(word: str, known: Collection[str]) -> str:
    """The cure for a word that is not known."""
    by_folded = {_fold(other): other for other in known}
    if nearest := difflib.get_close_matches(_fold(word)[:100], by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    # The same word with or without a prefix or suffix: cpus, cpus-per-task.
    parts = set(_fold(word).split("_"))
    akin = [key for key in by_folded if parts <= set(key.split("_")) or parts >= set(key.split("_"))]
    if akin:
        return f"Did you mean {by_folded[min(akin, key=len)]!r}?"
    if len(known) > 12:
        nearest = difflib.get_close_matches(_fold(word)[:100], by_folded, n=3, cutoff=0)
        return f"The nearest of {len(known)} choices are: {', '.join(by_folded[key] for key in nearest)}."
    return f"Use one of: {', '.join(known)}." if known else "Remove it."


def _fold(word: str) -> str:
    return word.strip().casefold().replace("-", "_")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> ControllerError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, and has a larger limit of its own
        return Node(None, source, line).error(_TOO_DEEP)
    typed = "".join(text.splitlines()[line - 1 : line])
    cure = "Check the indentation, and put text that holds ': ' or begins with a sign in quotes."
    if re.match(r" *[\t\xa0]", typed):
        cure = "Indent with plain spaces, not tabs or no-break spaces."
    elif typed.startswith("```"):
        cure = "Remove the lines of backticks."
    elif found := re.search(":\xa0", text):
        line = text.count("\n", 0, found.start()) + 1
        cure = "The space after ':' is a no-break space. Type a plain one."
    began = ""
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        began = f" ({error.context} from line {error.context_mark.line + 1})"
    return Node(None, source, line).error(f"This is not valid YAML: {error.problem}{began}. {cure}")


def _plain_value(text: str) -> Any:
    """A number only if it would be written the same way again: 010, 20.10 and 1:30:00 keep their text."""
    if _NUMBER.fullmatch(text) and str(number := float(text) if "." in text else int(text)) == text:
        return number
    if _LIKE_A_NUMBER.fullmatch(text):
        return Unquoted(text)
    tag = _RESOLVER.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    if tag == f"{_TAG}bool":
        return yaml.SafeLoader.bool_values[text.lower()]
    return None if tag == f"{_TAG}null" else text


class _Composer:
    """Works from the parser's events, so that it stops at a limit before the rest is even read."""

    def __init__(self, events: Iterator[Any], source: str) -> None:
        self._events = events
        self._source = source
        self._anchors: dict[str, Node] = {}
        self._budget = Budget()

    def document(self) -> Node:
        found = Node(None, self._source, 1)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 1)
                if node.value is None:
                    continue
                if found.value is not None:
                    raise node.error("A second YAML document begins here. Remove the '---' line before it.")
                found = node
        return found

    def _node(self, event: Any, depth: int) -> Node:
        here = Node(None, self._source, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise here.error(
                    f"No anchor &{event.anchor} ends before this alias. Define it, or put the text in quotes."
                )
            node = replace(self._anchors[event.anchor], line=here.line)
            self._budget.spend_all(node, depth)
            return node
        kind = (event.tag or "").removeprefix(_TAG)
        if kind not in ("", "!", "str", "int", "float", "bool", "null", "seq", "map"):
            raise here.error(f"The tag {event.tag} is not supported. Remove it, or put the text in quotes.")
        if isinstance(event, yaml.ScalarEvent):
            is_text = kind in ("!", "str") or (event.style and not kind)
            value = event.value if is_text else _plain_value(event.value)
            node = Node(value, self._source, here.line, event.value)
            self._budget.spend(node, depth)
        else:
            self._budget.spend(here, depth)
            items = self._items(depth + 1)
            value = list(items) if isinstance(event, yaml.SequenceStartEvent) else _mapping(items)
            node = Node(value, self._source, here.line)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _items(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth)


def _mapping(items: Iterator[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, node in zip(items, items, strict=True):
        if key.text is None:
            raise key.error("A key must be text. Put a value that begins with { or [ in quotes.")
        if key.text[:1] == "\xa0":
            raise key.error("This line is indented with no-break spaces. Use plain spaces.")
        if key.text == "<<":
            for other in node.value if isinstance(node.value, list) else [node]:
                merged = other.as_mapping("What '<<' merges") | merged
        elif key.text in own:
            raise key.error(
                f"The key {key.text!r} is already on line {own[key.text].line}. Remove one of them."
            )
        else:
            own[key.text] = Node(node.value, node.source, key.line, node.text)
    return merged | own
