"""What runs on login and compute nodes. It uses only the standard library of Python 3.6."""
