"""The names and units that REANA and workflow languages have for one scheduler or another."""
