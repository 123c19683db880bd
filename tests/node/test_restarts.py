"""Restarts and kills of kubelet, the plugin and the operator's replicas."""

import signal
import time

import pytest

from qgpu.kubelet.checkpoint import read_checkpoint
from tests.node.images import WORKLOAD_IMAGE
from tests.node.machine import KUBELET_DIR, NAME
from tests.node.witness import all_reported, witness
from tests.support.accounting import assert_books_are_true
from tests.support.builders import ALLOCATION, CORE, container, pod, sidecar
from tests.support.kube import LEASE, NODES, condition
from tests.support.waiting import becomes, eventually


def container_ids(kube):
    return {
        name: (
            each["status"]["phase"],
            [(s.get("containerID"), s["restartCount"]) for s in each["status"]["containerStatuses"]],
        )
        for name, each in kube.pods().items()
        if name.startswith("old-")
    }


def registrations(machine, kube):
    (plugin,) = machine.components("device-plugin")
    logs = kube.kubectl("logs", "-n", "qgpu-system", plugin["metadata"]["name"], check=False).stdout
    return logs.count("registered with kubelet")


def restart_kubelet(machine, kube):
    before = registrations(machine, kube)
    machine.restart_kubelet()
    eventually(lambda: registrations(machine, kube) > before)


def replace_plugin(machine, kube):
    kube.kubectl(
        "delete", "pod", "-n", "qgpu-system", machine.components("device-plugin")[0]["metadata"]["name"]
    )


def kill_plugin(machine, kube):
    (plugin,) = machine.components("device-plugin")
    machine.signal_container(plugin, "device-plugin", signal.SIGKILL)

    def is_back():
        (status,) = machine.components("device-plugin")[0]["status"]["containerStatuses"]
        return (
            status["ready"]
            and status["restartCount"] > plugin["status"]["containerStatuses"][0]["restartCount"]
        )

    eventually(is_back)


@pytest.mark.parametrize("restart", [restart_kubelet, replace_plugin, kill_plugin])
def test_a_restart_disturbs_no_running_pod(machine, kube, restart):
    done = pod(
        "old-done",
        containers=[container(10, 256, command=["true"]) | {"image": WORKLOAD_IMAGE}],
        restartPolicy="Never",
    )
    early = [sidecar(10, 256), container(30, 256, "setup")]
    kube.create(
        witness(machine, "old-plain", 20, 256),
        witness(machine, "old-built", 20, 256, initContainers=early),
        done,
    )
    becomes(kube.phases, {"old-plain": "Running", "old-built": "Running", "old-done": "Succeeded"})
    before, uid = container_ids(kube), kube.pod("old-plain")["metadata"]["uid"]
    held = [entry.ids for entry in read_checkpoint(KUBELET_DIR) if entry.pod_uid == uid]

    restart(machine, kube)

    kube.create(witness(machine, "new", 700))
    eventually(lambda: all_reported(machine, kube, [kube.running("new")]))
    assert container_ids(kube) == before
    assert [entry.ids for entry in read_checkpoint(KUBELET_DIR) if entry.pod_uid == uid] == held

    # A container that restarts gets the stored answer again, and passes the plugin's check again.
    next(machine.reports.glob(f"*.{uid}.main")).unlink()
    machine.signal_container(kube.pod("old-plain"), "main", signal.SIGKILL)
    eventually(lambda: all_reported(machine, kube, [kube.pod("old-plain")]))


def both_replicas_ready(machine):
    pods = machine.components("operator")
    return [condition(each, "Ready").get("status") for each in pods] == ["True", "True"] and pods


def leading_replica(machine, kube):
    holder = kube.get(LEASE)["spec"]["holderIdentity"].rpartition("_")[0]
    return next(
        (
            each
            for each in eventually(lambda: both_replicas_ready(machine))
            if each["metadata"]["name"] == holder
        ),
        None,
    )


def bound(kube):
    return {
        name for name, each in kube.pods().items() if ALLOCATION in each["metadata"].get("annotations", {})
    }


@pytest.mark.parametrize(
    "blows",
    [{"operator": signal.SIGKILL, "kube-scheduler": signal.SIGKILL}, {"operator": signal.SIGSTOP}],
    ids=["the whole replica is killed", "its operator hangs"],
)
def test_losing_the_leader_in_a_burst(machine, kube, blows):
    leader = eventually(lambda: leading_replica(machine, kube))
    holder = kube.get(LEASE)["spec"]["holderIdentity"]
    # Gates keep the second half of the burst for after the blow, whichever replica would have admitted it.
    gate = {"schedulingGates": [{"name": "example.com/later"}]}
    kube.create(*(witness(machine, f"late-{n}", 30, 256, **gate) for n in range(14)))
    kube.create(*(witness(machine, f"early-{n}", 30, 256) for n in range(14)))
    for name, number in blows.items():
        machine.signal_container(leader, name, number)
    struck = time.monotonic()
    for number in range(14):
        kube.patch(kube.path(name=f"late-{number}"), {"spec": {"schedulingGates": None}})

    eventually(
        lambda: any(name.startswith("late") for name in bound(kube)),
        seconds=20 if "kube-scheduler" in blows else 40,
    )
    print(f"scheduling resumed after {time.monotonic() - struck:.1f} s")
    assert kube.get(LEASE)["spec"]["holderIdentity"] != holder
    if signal.SIGSTOP in blows.values():
        machine.signal_container(leader, "operator", signal.SIGCONT)

    becomes(lambda: list(kube.phases().values()).count("Running"), 24, seconds=120)  # three to a card
    eventually(lambda: assert_books_are_true(kube))
    pods = kube.pods()
    eventually(lambda: all_reported(machine, kube, [pods[name] for name in bound(kube)]))
    eventually(lambda: both_replicas_ready(machine), seconds=120)


def test_after_a_reboot_replacements_start_unaided(machine, kube):
    template = witness(machine, "", 400, labels={"app": "a"})
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": {"app": "a"}},
        "template": {k: template[k] for k in ("metadata", "spec")},
    }
    kube.post(
        f"/apis/apps/v1/namespaces/{kube.namespace}/deployments", {"metadata": {"name": "d"}, "spec": spec}
    )

    def running():
        pods = kube.pods(fieldSelector="status.phase=Running").values()
        return {
            each["status"]["containerStatuses"][0]["containerID"]: each
            for each in pods
            if condition(each, "Ready").get("status") == "True"
        }

    becomes(lambda: len(running()), 2)
    before = running()
    machine.reboot()
    becomes(lambda: len(running().keys() - before.keys()), 2, seconds=240)
    eventually(lambda: all_reported(machine, kube, running().values()))
    eventually(lambda: assert_books_are_true(kube))
    assert kube.get(f"{NODES}/{NAME}")["status"]["allocatable"][CORE] == "800"
    eventually(lambda: both_replicas_ready(machine), seconds=120)
