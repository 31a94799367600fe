"""Keeps the steps that an edit does not touch. docs/guides/resuming.md gives the rules."""
