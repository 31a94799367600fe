"""Any batch system: one step's way from accepted to published. A scheduler plugs in through scheduler.py."""
