"""A real kubelet and containerd, inside a QEMU guest."""
