"""qGPU's pods on a node whose driver GPU Operator upgrades. The tests set its labels as it does."""

import json

import pytest

from qgpu_sandbox.topology import uniform
from tests.support.builders import on_node, pod
from tests.support.kube import NODES, condition
from tests.support.sandboxes import qgpu
from tests.support.waiting import becomes, eventually
from tests.support.workloads import budget, cards_of, deploy, events, job

PLAN = uniform(2, 1, "T4")
STATE = "nvidia.com/gpu-driver-upgrade-state"


def readiness(kube):
    return condition(kube.get(f"{NODES}/gpu-1"), "QGPUReady")["reason"]


@pytest.fixture
def label(kube):
    keys = set()

    def set_label(key, value):
        keys.add(key)
        kube.kubectl("label", "node", "gpu-1", "--overwrite", f"{key}={value}")

    yield set_label
    kube.kubectl("label", "node", "gpu-1", *(f"{key}-" for key in keys))
    becomes(lambda: readiness(kube), "CardsReady")


def test_the_plugin_stands_back_while_gpu_operator_pauses_its_clients(kube, label):
    label("nvidia.com/gpu.deploy.client", "paused-for-driver-upgrade")
    becomes(lambda: readiness(kube), "Maintenance")
    kube.create(pod("waiter", 10, **on_node("gpu-1")))
    kube.pending("waiter", "under maintenance")
    label("nvidia.com/gpu.deploy.client", "true")
    assert kube.cards("waiter") == "gpu-1/0"


def test_by_default_nobody_is_evicted_and_the_wait_is_reported(kube, label):
    assert deploy(kube, pod("web", 30)) == ["gpu-1/0"]
    (name,) = kube.pods()
    label(STATE, "pod-deletion-required"), label(STATE, "pod-restart-required")
    assert "driverUpgrades.evictPods=true" in kube.event(name, "DriverUpgradeWaits")
    becomes(lambda: readiness(kube), "Maintenance")
    report = json.loads(qgpu("doctor", "--wait=0", "-o", "json", "--kubeconfig", kube.kubeconfig).stdout)
    (finding,) = next(check["findings"] for check in report["checks"] if check["name"] == "driver")
    assert (name in finding["message"], "kubectl drain gpu-1" in finding["fix"]) == (True, True)
    assert f"kubectl label node gpu-1 {STATE}-" in finding["fix"]
    assert kube.phases() == {name: "Running"}


def test_pods_that_will_be_replaced_are_evicted_within_their_budgets(kube, lab, label):
    lab.relaunch("operator", [*lab.program("operator")["argv"], "--evict-for-driver-upgrades"])
    lab.wait()
    assert deploy(kube, pod("web", 30)) == deploy(kube, pod("guarded", 30)) == ["gpu-1/0"]
    assert kube.run(pod("bare", 10)) == "gpu-1/0"
    job(kube, pod("train", 10), parallelism=2, backoffLimit=1)
    becomes(lambda: cards_of(kube, "train"), ["gpu-1/0"] * 2)
    budget(kube, "never", ["guarded"], maxUnavailable=0)
    web, guarded = (next(name for name in kube.pods() if name.startswith(app)) for app in ("web", "guarded"))

    label(STATE, "pod-restart-required")  # alone, this restarts the driver's pod in place
    becomes(lambda: readiness(kube), "Maintenance")
    assert (events(kube, "DriverUpgrade"), cards_of(kube, "web")) == ([], ["gpu-1/0"])

    label(STATE, "pod-deletion-required"), label(STATE, "pod-restart-required")
    becomes(lambda: cards_of(kube, "web"), ["gpu-2/0"])
    assert "upgrading the driver of node gpu-1" in kube.event(web, "DriverUpgrade")
    assert "no controller" in kube.event("bare", "DriverUpgradeWaits")
    assert "disruption budget" in kube.event(guarded, "DriverUpgradeWaits")
    kube.kubectl("delete", "poddisruptionbudget", "never")
    eventually(lambda: cards_of(kube, "guarded") == ["gpu-2/0"])
    assert kube.phases()["bare"] == "Running"
    for name in kube.pods(labelSelector="app=train"):
        assert "backoffLimit" in kube.event(name, "DriverUpgradeWaits")
    assert cards_of(kube, "train") == ["gpu-1/0"] * 2
