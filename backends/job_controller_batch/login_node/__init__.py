"""One typed function for each operation in scripts/login/. It alone knows the arguments and the answer."""
