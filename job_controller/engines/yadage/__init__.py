"""Workflows of type `yadage`. Only this package imports the extra of that name."""
