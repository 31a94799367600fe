"""Runs packed steps in allocations. docs/internals/protocols.md explains how."""
