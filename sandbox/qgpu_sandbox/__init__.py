"""A real Kubernetes control plane on loopback, with simulated cards and a kubelet stand-in."""
