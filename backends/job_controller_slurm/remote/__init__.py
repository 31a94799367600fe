"""The link to the login node: commands through `shell`, files through `rsync`."""
