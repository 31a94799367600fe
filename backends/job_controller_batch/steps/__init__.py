"""Takes a step from accepted to published. Each module either decides or does the I/O."""
