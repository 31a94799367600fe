"""Keeps the steps that an edit does not touch. docs/resuming.md gives the rules."""
