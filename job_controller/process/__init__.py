"""Sets up a process that belongs to the controller, as opposed to a program that embeds it."""
