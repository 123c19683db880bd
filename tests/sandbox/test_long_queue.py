"""Pods behind a long queue are parked. They keep their reason, and start whenever they can."""

import pytest

from qgpu.model import names
from qgpu_operator.scheduler.parking import HEAD
from qgpu_operator.scheduler.requeue import LONG_QUEUE
from qgpu_sandbox.topology import uniform
from tests.support.builders import MEMORY, on_node, pod, with_cpu
from tests.support.kube import NODES, condition
from tests.support.waiting import becomes, eventually
from tests.support.workloads import apart_from, priority, quota

PLAN = uniform(2, 1, "T4")
HOPELESS = [f"hopeless-{number}" for number in range(LONG_QUEUE + 10)]


@pytest.fixture(scope="module", autouse=True)
def queue(lab):
    kube = lab.kube()
    if int(kube.get("/version")["minor"]) < 34:
        pytest.skip("without queueing hints, few events make kube-scheduler retry these pods")
    kube.enter_namespace("queue")
    important = priority(kube, 1, "Never")
    kube.create(*(pod(name, 1600, **important) for name in HOPELESS))
    eventually(lambda: nudge(kube) or len(parked(lab)) == len(HOPELESS) - HEAD, every=1)
    return kube


def nudge(kube):
    """kube-scheduler retries all the pods that it knows to be waiting."""
    version = kube.get(f"{NODES}/gpu-1")["metadata"]["resourceVersion"]
    kube.patch(f"{NODES}/gpu-1", {"metadata": {"labels": {"nudged": version}}})


def parked(lab):
    return {record["pod"] for record in lab.log("operator", "parked")}


def park(lab, kube, manifest):
    kube.create(manifest)
    eventually(
        lambda: nudge(kube) or f"{kube.namespace}/{manifest['metadata']['name']}" in parked(lab), every=1
    )


def tries(lab, name):
    return sum(record["pod"] == name for record in lab.log("operator", "refused"))


def test_events_retry_only_the_head_of_the_queue_and_all_keep_their_reason(lab, kube, queue):
    before = {name: tries(lab, name) for name in parked(lab)}
    head = {name: tries(lab, name) for each in HOPELESS if (name := f"queue/{each}") not in before}
    kube.run(pod("new", 10))
    eventually(lambda: nudge(kube) or all(tries(lab, name) > count for name, count in head.items()), every=1)
    assert {name: tries(lab, name) for name in before} == before
    for each in queue.pods().values():
        scheduled = condition(each, "PodScheduled")
        assert scheduled["reason"] == "Unschedulable"
        assert "qGPU: can never fit" in scheduled["message"]
        assert not each["status"].get("nominatedNodeName")


def test_it_starts_when_cards_are_freed(lab, kube):
    kube.run(pod("first", 100, **on_node("gpu-1")))
    park(lab, kube, pod("second", 100, **on_node("gpu-1")))
    kube.remove("first")
    assert kube.cards("second") == "gpu-1/0"


def test_it_gets_freed_cards_before_a_lesser_pod_that_has_just_arrived(lab, kube):
    kube.run(pod("first", 100))
    kube.run(pod("other", 100))
    park(lab, kube, pod("second", 100, **priority(kube, 0, "Never")))
    lesser = pod("lesser", 100, **priority(kube, -1))
    kube.remove("first", force=True)
    eventually(lambda: names.TOUCHED in kube.pod("second")["metadata"].get("annotations", {}))
    kube.create(lesser)
    kube.running("second")


def test_it_starts_when_a_node_gets_its_label(lab, kube):
    kube.patch(f"{NODES}/gpu-1", {"metadata": {"labels": {"pool": "a"}}})
    kube.run(pod("first", 100, nodeSelector={"pool": "a"}))
    park(lab, kube, pod("second", 100, nodeSelector={"pool": "a"}))
    kube.patch(f"{NODES}/gpu-2", {"metadata": {"labels": {"pool": "a"}}})
    assert kube.cards("second") == "gpu-2/0"


@pytest.mark.parametrize("way", ["untaint", "tolerate"])
def test_it_starts_when_a_taint_no_longer_stops_it(lab, kube, way):
    kube.run(pod("first", 100, **on_node("gpu-1")))
    kube.kubectl("taint", "node", "gpu-2", "kept:NoSchedule")
    try:
        park(lab, kube, pod("second", 100))
        if way == "tolerate":
            tolerations = [*kube.pod("second")["spec"]["tolerations"], {"key": "kept", "operator": "Exists"}]
            kube.patch(kube.path(name="second"), {"spec": {"tolerations": tolerations}})
            kube.running("second")
    finally:
        kube.kubectl("taint", "node", "gpu-2", "kept-")
    assert kube.cards("second") == "gpu-2/0"


def test_it_starts_when_cpu_is_freed_beside_a_free_card(lab, kube):
    cpus = kube.get(f"{NODES}/gpu-2")["status"]["allocatable"]["cpu"]
    kube.run(pod("first", 100, **on_node("gpu-1")))
    kube.create(with_cpu("hog", None, cpus, **on_node("gpu-2")))
    kube.running("hog")
    park(lab, kube, with_cpu("second", 100, 1))
    kube.remove("hog")
    assert kube.cards("second") == "gpu-2/0"


def test_it_starts_when_its_quota_grows(lab, kube):
    quota(kube, {MEMORY: 1000})
    park(lab, kube, pod("limited", 50))
    kube.delete(kube.path("resourcequotas", "gpu"))
    kube.running("limited")


def test_its_volume_is_left_alone_until_it_has_a_node(lab, kube):
    lazy = {"provisioner": "example.com/absent", "volumeBindingMode": "WaitForFirstConsumer"}
    kube.post("/apis/storage.k8s.io/v1/storageclasses", {"metadata": {"name": "lazy"}, **lazy})
    size = {"requests": {"storage": "1Gi"}}
    claim = {"storageClassName": "lazy", "accessModes": ["ReadWriteOnce"], "resources": size}
    kube.post(kube.path("persistentvolumeclaims"), {"metadata": {"name": "data"}, "spec": claim})

    def selected():
        annotations = kube.get(kube.path("persistentvolumeclaims", "data"))["metadata"].get("annotations", {})
        return annotations.get("volume.kubernetes.io/selected-node")

    kube.run(pod("first", 100, **on_node("gpu-1")))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    park(lab, kube, pod("second", 100, volumes=volumes, **on_node("gpu-1")))
    assert selected() is None
    kube.remove("first")
    becomes(selected, "gpu-1")
    kube.delete(kube.path("persistentvolumeclaims", "data"))
    kube.remove("second", force=True)


def test_a_pod_that_only_kube_scheduler_can_judge_stays_with_it(lab, kube):
    kube.run(pod("first", 100, **on_node("gpu-1")))
    kube.run(pod("rival", 10, labels={"app": "rival"}))
    kube.create(pod("second", 50, **apart_from("rival")))
    eventually(lambda: nudge(kube) or tries(lab, f"{kube.namespace}/second") >= 3, every=1)
    assert f"{kube.namespace}/second" not in parked(lab)
    kube.patch(kube.path(name="rival"), {"metadata": {"labels": {"app": None}}})
    assert kube.cards("second") == "gpu-2/0"


def test_it_still_preempts_what_arrives_later(lab, kube):
    kube.run(pod("first", 100, **on_node("gpu-1")))
    kube.run(pod("equal", 60, **on_node("gpu-2")))
    park(lab, kube, pod("second", 100))
    kube.run(pod("lesser", 40, **priority(kube, -1)))
    kube.remove("equal")
    assert kube.cards("second") == "gpu-2/0"


def test_it_preempts_on_a_node_that_loses_its_taint(lab, kube):
    kube.run(pod("first", 100, **on_node("gpu-1")))
    kube.run(pod("lesser", 100, **priority(kube, -1)))
    kube.kubectl("taint", "node", "gpu-2", "kept:NoSchedule")
    try:
        park(lab, kube, pod("second", 100))
    finally:
        kube.kubectl("taint", "node", "gpu-2", "kept-")
    assert kube.cards("second") == "gpu-2/0"


def test_it_outlives_the_operator(lab, kube):
    kube.run(pod("first", 100, **on_node("gpu-1")))
    park(lab, kube, pod("second", 100, **on_node("gpu-1")))
    lab.kill_and_restart("operator")
    kube.remove("first")
    assert kube.cards("second") == "gpu-1/0"
