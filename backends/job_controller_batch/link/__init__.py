"""Reaches the login node: runs commands there, and moves files. It knows no scheduler and no mirror."""
