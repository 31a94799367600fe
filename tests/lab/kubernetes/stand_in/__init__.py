"""A stand-in for a Kubernetes node: it runs pods with bubblewrap, and is not a kubelet."""
