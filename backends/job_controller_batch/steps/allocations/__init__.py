"""Runs packed steps in allocations. docs/internals/allocations.md explains how."""
