"""Writes out the `$ref`s of a Yadage workflow. Yadage's own loader has no limits and forgets the lines."""

import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from job_controller.config.yaml_reader import DEPTH_LIMIT, Budget, Node, read_yaml, suggestion

REMOTE = ("http:", "https:", "github:", "gitlab-cern:", "from-github", "from-cap")


class References:
    def __init__(self, workflow: Node, toplevel: Path) -> None:
        self._top, self._toplevel = workflow.source, toplevel
        self._files = {os.path.abspath(workflow.source): workflow}
        self._budget = Budget()

    def written_out(self, node: Node, depth: int = 1) -> Node:
        node = self._followed(node, 0)
        self._budget.spend(node, depth)
        if isinstance(node.value, dict):
            return replace(node, value={k: self.written_out(v, depth + 1) for k, v in node.value.items()})
        if isinstance(node.value, list):
            return replace(node, value=[self.written_out(item, depth + 1) for item in node.value])
        return node

    def _followed(self, node: Node, hops: int) -> Node:
        while isinstance(node.value, dict) and "$ref" in node.value:
            reference = node.value["$ref"]
            if (hops := hops + 1) > DEPTH_LIMIT:
                raise reference.error("This $ref leads back to itself. Point it at a definition.")
            self._budget.spend(reference, 0)
            name, _, pointer = reference.as_text("$ref").partition("#")
            node = self._file(unquote(name), reference)
            for part in filter(None, unquote(pointer).split("/")):
                key = part.replace("~1", "/").replace("~0", "~")
                node = _child(self._followed(node, hops), key, reference)
        return node

    def _file(self, name: str, reference: Node) -> Node:
        if name.startswith(REMOTE):
            raise reference.error(f"{name} is not on this machine. Download it, and refer to it by its path.")
        path = Path(reference.source)
        if name:
            # Yadage looks in toplevel from the workflow's own file, and beside any other file.
            folders = [path.parent, self._toplevel]
            if reference.source == self._top:
                folders = folders[::-1]
            candidates = [folder / name.removeprefix("file://") for folder in folders]
            path = next(filter(os.path.exists, candidates), candidates[0])
        key = os.path.abspath(path)
        if key not in self._files:
            self._files[key] = read_yaml(path, reference)
        return self._files[key]


def _child(node: Node, part: str, reference: Node) -> Node:
    children: dict[str, Node] = {}
    if isinstance(node.value, dict):
        children = node.value
    elif isinstance(node.value, list):
        children = {str(index): item for index, item in enumerate(node.value)}
    if part not in children:
        raise reference.error(f"There is no {part!r} in {node.source}. {suggestion(part, children)}")
    return children[part]
