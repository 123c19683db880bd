"""The device plugin: finds a node's cards and hands them to containers."""
