"""How files reach the compute node and come back: the mirror, receipts and the cache."""
