tr A-Z a-z
