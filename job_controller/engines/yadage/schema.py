"""Checks a workflow against Yadage's own JSON schemas, and fills in their defaults and short forms.

A general validator can only say that no branch of a `oneOf` fits. This picks the branch by its type key,
and so can name the line that is wrong.
"""

import json
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import yadageschemas

from job_controller.config.yaml_models import choice, known_entries, required
from job_controller.config.yaml_reader import Node, spelled_like

_SELECTORS = ("stages", "steps", "step")
_WITHOUT_IMAGE = ("resources", "envscript", "env", "workdir", "par_mounts")


class _Schema(NamedTuple):
    rules: dict[str, Any]
    folder: Path

    def inner(self, rules: dict[str, Any]) -> "_Schema":
        if "$ref" in rules:
            return _load(self.folder / rules["$ref"].rstrip("#"))
        return _Schema(rules, self.folder)


@cache
def _load(path: Path) -> _Schema:
    rules = json.loads(path.read_bytes())
    if path.name == "localproc-schema.json":
        # Yadage gives it no keys. Here a step with no container takes all that one with an image does.
        others = _load(path.with_name("docker-enc-schema.json")).rules["properties"]
        rules["properties"] |= {key: others[key] for key in _WITHOUT_IMAGE}
    return _Schema(rules, path.parent)


def completed(workflow: Node) -> Node:
    return _fit(workflow, _load(Path(yadageschemas.schemadir, "yadage/workflow-schema.json")), "the workflow")


def _fit(node: Node, schema: _Schema, what: str) -> Node:
    rules = schema.rules
    if what == "dependencies" and not isinstance(node.value, dict):
        stages = [replace(item, value=item.as_text("A dependency")) for item in node.as_list(what)]
        return Node.of({"dependency_type": "jsonpath_ready", "expressions": stages}, node.source, node.line)
    if rules.get("title") == "Parameter Selection":
        return _parameters(node)
    if branches := [schema.inner(branch) for branch in rules.get("oneOf", ()) if "$ref" in branch]:
        if node.value is None and {"type": "null"} in rules["oneOf"]:
            return node
        return _object(node, _branch(node, branches, what), what)
    if "enum" in rules:
        return replace(node, value=choice(node, what, rules["enum"]))
    match rules.get("type"):
        case "object":
            return _object(node, schema, what)
        case "array":
            item = schema.inner(rules.get("items", {}))
            items = [_fit(each, item, f"an item of {what}") for each in node.as_list(what)]
            return replace(node, value=items)
        case "string":
            return replace(node, value=node.as_text(what))
        case "boolean" if not isinstance(node.value, bool):
            return replace(node, value=choice(node, what, ["true", "false"]) == "true")
        case "number":
            if not (text := node.as_text(what)).isdecimal() or len(text) > 9:
                raise node.error(f"{what} cannot be {text!r}. Write a whole number.")
            return replace(node, value=int(text))
    return node


def _object(node: Node, schema: _Schema, what: str) -> Node:
    properties = schema.rules.get("properties", {})
    known = [*properties]
    if schema.rules.get("additionalProperties", True):
        known += [key for key in node.as_mapping(what) if not spelled_like(key, properties)]
    entries = known_entries(node, what, known)
    for key, rules in properties.items():
        inner = schema.inner(rules)
        needed = key in schema.rules.get("required", ())
        may_be_null = {"type": "null"} in inner.rules.get("oneOf", ())
        if key in entries and (entries[key].value is not None or may_be_null):
            entries[key] = _fit(entries[key], inner, key)
        elif "default" in rules:
            entries[key] = Node.of(rules["default"], node.source, node.line)
        elif needed:
            required(entries, key, node, what)
        else:
            entries.pop(key, None)
    return replace(node, value=entries)


def _branch(node: Node, branches: list[_Schema], what: str) -> _Schema:
    type_key = next(key for key in branches[0].rules["properties"] if key.endswith("_type"))
    by_type = {branch.rules["properties"][type_key]["enum"][0]: branch for branch in branches}
    entries = node.as_mapping(what)
    if typed_key := spelled_like(type_key, entries):
        return by_type[choice(entries[typed_key], type_key, by_type)]
    for branch in branches:
        properties = branch.rules["properties"]
        knows_all = all(spelled_like(key, properties) for key in entries)
        if entries and knows_all and "default" in properties[type_key]:
            return branch
    raise node.error(f"There is no {type_key} in {what}. Add one of: {', '.join(by_type)}.")


def _parameters(node: Node) -> Node:
    if isinstance(node.value, list):
        pairs = [known_entries(item, "a parameter", ["key", "value"]) for item in node.value]
        given = partial(required, parent=node, what="a parameter")
        entries = {given(pair, "key").as_text("key"): given(pair, "value") for pair in pairs}
    else:
        entries = {key: _expression(value) for key, value in node.as_mapping("parameters").items()}
    return Node.of([{"key": key, "value": value} for key, value in entries.items()], node.source, node.line)


def _expression(node: Node) -> Node:
    if not (isinstance(node.value, dict) and any(key in node.value for key in _SELECTORS)):
        return node
    known = [*_SELECTORS, "output", "unwrap", "flatten", "expression_type"]
    entries = known_entries(node, "a selection", known)
    for key, entry in entries.items():
        kind = "boolean" if key in ("unwrap", "flatten") else "string"
        if entry.value is not None or key in _SELECTORS:
            entries[key] = _fit(entry, _Schema({"type": kind}, Path()), key)
    return Node.of({**entries, "expression_type": "stage-output-selector"}, node.source, node.line)
