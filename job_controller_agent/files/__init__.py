"""Scanning, hashing, removing and the record formats, for the agent and the controller alike."""
