"""The operator: scheduler extender, admission and reconcilers."""
