"""`exec`: single commands that have a folder as their workspace."""
