"""Allocations that stay for later steps. docs/internals/lingering.md explains how they work."""
