"""Pods whose containers each write down, as they start, what they were promised and what they can see."""

import json

from tests.node.images import WORKLOAD_IMAGE
from tests.node.machine import NVIDIA_MAJOR
from tests.support.builders import ALLOCATION, pod

_REPORT = """
{ echo "$POD"; echo "$ALLOCATION"; echo $(stat -c %n=%t:%T /dev/nvidia[0-9]*)
  echo $(ls /var/run/nvidia-container-devices); } > /reports/.$UID.$NAME
mv /reports/.$UID.$NAME /reports/$NAMESPACE.$UID.$NAME
"""
_STAY = "trap exit TERM; sleep 1d & wait"
_FIELDS = {
    "POD": "metadata.name",
    "NAMESPACE": "metadata.namespace",
    "UID": "metadata.uid",
    "ALLOCATION": f"metadata.annotations['{ALLOCATION}']",
}


def witnessed(machine, manifest):
    spec = manifest["spec"]
    spec["volumes"] = [{"name": "reports", "hostPath": {"path": str(machine.reports)}}]
    spec["automountServiceAccountToken"] = False
    for container in spec.get("initContainers", []) + spec["containers"]:
        stays = container in spec["containers"] or "restartPolicy" in container
        fields = [
            {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in _FIELDS.items()
        ]
        container.update(
            image=WORKLOAD_IMAGE,
            command=["sh", "-c", _REPORT + _STAY * stays],
            env=[*container.get("env", []), *fields, {"name": "NAME", "value": container["name"]}],
            volumeMounts=[{"name": "reports", "mountPath": "/reports"}],
        )
    return manifest


def witness(machine, *arguments, **fields):
    return witnessed(machine, json.loads(json.dumps(pod(*arguments, **fields))))


def check_reports(machine, namespace):
    """Each container that ever started had its own cards and no other. Returns them by (UID, name)."""
    minors = {board.uuid: board.minor for board in machine.boards}
    cards = {}
    for report in machine.reports.glob(f"{namespace}.*"):
        _, uid, container = report.name.split(".")
        name, annotation, nodes, mounts = report.read_text().splitlines()
        uuids = sorted(
            grant["uuid"] for grant in json.loads(annotation or "{}").get("containers", {}).get(container, [])
        )
        expected = sorted(f"/dev/nvidia{minors[uuid]}={NVIDIA_MAJOR:x}:{minors[uuid]:x}" for uuid in uuids)
        assert (nodes.split(), mounts.split()) == (expected, uuids), f"{name}/{container} has the wrong cards"
        cards[uid, container] = uuids
    return cards


def all_reported(machine, kube, pods):
    """For `eventually`: each container of these pods has started, and none at all with a wrong card."""
    cards = check_reports(machine, kube.namespace)
    for each in pods:
        for container in each["spec"].get("initContainers", []) + each["spec"]["containers"]:
            assert (each["metadata"]["uid"], container["name"]) in cards, each["metadata"]["name"]
    return cards
