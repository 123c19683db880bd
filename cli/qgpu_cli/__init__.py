"""The `qgpu` command."""
