"""One cache of images and large inputs for all controllers on a cluster. docs/cache.md describes it."""
