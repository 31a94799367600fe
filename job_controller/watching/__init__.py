"""Looks at jobs, and acts on them, from outside the process that runs them."""
