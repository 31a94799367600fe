"""A workspace that is a project's own folder: which of its files go to a cluster, and which stay at home."""
