"""The soak's checker, on histories with one fault each."""

import json

import pytest

from tests.soak.checker import Checker
from tests.support.builders import ALLOCATION, pod


def stored(name, core, bound=True, phase="Running"):
    grants = {"containers": {"main": [{"uuid": "A", "core": core, "memoryMiB": 10}]}}
    manifest = pod(
        name,
        core,
        10,
        **({"annotations": {ALLOCATION: json.dumps(grants)}, "nodeName": "n"} if bound else {}),
    )
    manifest["metadata"] |= {"uid": name, "resourceVersion": "1"}
    return {**manifest, "status": {"phase": phase if bound else "Pending"}}


def verdict(history, core_in_status, holders):
    checker = Checker()
    status = {
        "conditions": [{"type": "Healthy", "status": "True"}],
        "allocated": {"core": core_in_status, "memoryMiB": 10 * len(holders)},
        "allocations": [{"pod": name} for name in holders],
    }
    spec = {"uuid": "A", "nodeName": "n", "memoryMiB": 100, "unschedulable": False}
    checker.see_gpu("ADDED", {"metadata": {"name": "a"}, "spec": spec, "status": status})
    for kind, item in history:
        checker.see_pod(kind, item)
    return [finding.partition(":")[0] for finding in checker.violations + checker.unrest()]


A, B = stored("a", 60), stored("b", 60)


@pytest.mark.parametrize(
    ("history", "core", "holders", "findings"),
    [
        ([("ADDED", A), ("DELETED", A), ("ADDED", B), ("ADDED", stored("c", 41, bound=False))], 60, "b", []),
        ([("ADDED", A), ("ADDED", B), ("DELETED", A)], 60, "b", ["overfilled"]),
        ([("ADDED", A), ("MODIFIED", stored("a", 60, phase="Succeeded"))], 60, "a", ["false status"]),
        ([("ADDED", A), ("ADDED", stored("c", 40, bound=False))], 60, "a", ["stuck"]),
    ],
)
def test_findings(history, core, holders, findings):
    assert verdict(history, core, holders) == findings
