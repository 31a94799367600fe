"""What the commands need besides running steps: doctor, init, login, logs -f, cache and gc."""
