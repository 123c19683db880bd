"""Replays workloads through the same ledger and placer that the operator runs."""
