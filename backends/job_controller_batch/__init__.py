"""Any batch system: a step's way from accepted to published. docs/internals/code-map.md is the map."""
