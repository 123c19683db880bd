"""A stand-in for kubelet. It speaks the real protocols to the real plugin, and runs no containers."""
