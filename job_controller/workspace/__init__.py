"""A workspace on the controller's side: what is in it, and how a step's results get into it."""
