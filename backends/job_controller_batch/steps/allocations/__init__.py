"""Runs packed steps in allocations. docs/internals/lingering.md explains how."""
