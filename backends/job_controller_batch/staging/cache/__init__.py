"""One cache of images and large inputs for all controllers on a cluster. See docs/guides/big-data.md."""
