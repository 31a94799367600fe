"""What runs on a compute node: a step with its view and container, and the worker of an allocation."""
