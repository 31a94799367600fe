"""A project's own folder, where the pool carries it to the node."""

from runs.test_project_folder import repository, test_a_session

__all__ = ["repository", "test_a_session"]
