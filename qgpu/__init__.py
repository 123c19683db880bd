"""What the operator, the device plugin and the CLI share."""
