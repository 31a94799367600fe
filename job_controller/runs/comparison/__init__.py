"""Tells whether runs of one workflow on several backends left the same files."""
