"""Which steps a Yadage stage depends on: those that it lists or takes outputs from, and its parents' too."""

from collections.abc import Iterator, Sequence
from typing import Any


class Dependencies:
    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._behind: dict[str, tuple[str, ...]] = {}
        self._of_stages: dict[str, tuple[str, ...]] = {}

    def add(self, node: Any, keys: tuple[str, ...]) -> None:
        """`keys` is the node's own, or for one that only publishes, those of the steps before it."""
        self._behind[node.identifier] = keys

    def of(self, rule: Any, nodes: Sequence[Any]) -> tuple[str, ...]:
        """For a rule that has just been applied, and has made these nodes."""
        view = self._graph.view(rule.offset)
        listed = [each for each in rule.rule.depspec["expressions"] if isinstance(each, str)]
        ids = [
            found
            for query in listed
            for match in view.query(query, view.steps)
            for found in _ids(match.value)
        ]
        ids += [reference.stepid for node in nodes for reference in node.task.inputs]
        inherited = self._of_stages.get(rule.offset.rpartition("/")[0], ())
        own = (key for each in dict.fromkeys(ids) for key in self._behind.get(each, ()))
        keys = tuple(dict.fromkeys((*inherited, *own)))
        self._of_stages[f"{rule.offset}/{rule.rule.name}"] = keys = inherited if keys == inherited else keys
        return keys


def _ids(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "_nodeid" in value:
        yield value["_nodeid"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _ids(item)
