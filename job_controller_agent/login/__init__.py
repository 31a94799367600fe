"""What the controller has done on the login node. `Cluster.call` runs any function marked `@operation`."""
