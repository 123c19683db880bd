"""Replica spread, shareWith, models and the long wait, through the real scheduler."""

import contextlib

import pytest

from qgpu.model.simulated import SimulatedCard, completed
from qgpu_sandbox.topology import NodePlan, Plan
from tests.support.builders import member, on_node, pod
from tests.support.kube import POLICIES
from tests.support.waiting import becomes, eventually
from tests.support.workloads import HOLDS, MOVABLE, cards_of, deploy, events, priority, set_automatic

BOTH_MODES = True
PLAN = Plan([NodePlan(name, [completed(SimulatedCard(name))] * 2) for name in ("h100", "t4")])


def set_policy(kube, **spec):
    """Creates or changes a policy for the test's namespace."""
    selector = {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}}
    metadata = {"name": kube.namespace, "labels": {"test": "true"}}
    body = {"apiVersion": "qgpu.io/v1alpha1", "kind": "SchedulingPolicy", "metadata": metadata}
    kube.kubectl("apply", "-f", "-", stdin={**body, "spec": {"namespaceSelector": selector, **spec}})
    kube.policy_in_force(kube.namespace)


def kept_on(kube):
    reservation = kube.get(f"{POLICIES}/{kube.namespace}")["status"].get("reservation", {})
    return sorted(each["room"]["nodeName"] for each in reservation.get("rooms", ()))


@pytest.fixture(autouse=True)
def _nothing_left(kube):
    yield
    kube.empty_namespace(alone=False)
    kube.delete(POLICIES, labelSelector="test=true")
    kube.delete(HOLDS)


@contextlib.contextmanager
def another_team(kube, lab):
    other = lab.kube()
    other.enter_namespace(f"{kube.namespace}-other")
    try:
        yield other
    finally:
        other.empty_namespace(alone=False)


def test_replicas_are_kept_apart_where_room_allows(kube):
    by_node = {"qgpu.io/replica-spread": "node"}
    assert [card.split("/")[0] for card in deploy(kube, pod("pair", 5, annotations=by_node), 2)] == [
        "h100",
        "t4",
    ]
    set_policy(kube, replicaSpread="card")
    cards = deploy(kube, pod("many", 10), 6)
    assert sorted(map(cards.count, set(cards))) == [1, 1, 2, 2]
    assert len(set(deploy(kube, pod("packed", 5, annotations={"qgpu.io/replica-spread": "none"}), 2))) == 1


def test_a_move_does_not_bring_replicas_together(kube):
    set_policy(kube, replicaSpread="card", models=["T4"])
    assert deploy(kube, pod("web", 20, annotations=MOVABLE), 2) == ["t4/0", "t4/1"]
    set_automatic(kube)
    try:
        kube.create(pod("whole", 100))
        assert "which replicaSpread forbids" in kube.event("whole", "GPUCannotMakeRoom")
        set_policy(kube, replicaSpread="none", models=["T4"])
        kube.running("whole")
        becomes(lambda: len(cards_of(kube, "web")), 2)
    finally:
        set_automatic(kube, False)


def test_share_with_binds_both_ways_and_in_preemption(kube, lab):
    set_policy(kube, shareWith="namespace")
    with another_team(kube, lab) as other:
        assert other.run(pod("experiment", 10, **on_node("t4"))) == "t4/0"
        assert kube.run(pod("production", 50, **on_node("t4"))) == "t4/1"
        assert other.run(pod("second", 10, **on_node("t4"))) == "t4/0"
        assert kube.run(pod("own", 40, **on_node("t4"), **priority(kube, 100))) == "t4/1"
        kube.create(pod("waits", 60, **on_node("t4")))
        kube.pending("waits", "shareWith keeps it off")

        kube.remove("waits")
        assert kube.run(pod("urgent", 70, **on_node("t4"), **priority(kube, 100))) == "t4/0"
        assert other.pods() == {}


def test_preferred_and_allowed_models(kube):
    assert kube.run(pod("large", 100, annotations={"qgpu.io/models": "H100"})) == "h100/0"
    set_policy(kube, preferModels=["L4", "T4"])
    assert [kube.run(pod(f"p{number}", 60)) for number in range(3)] == ["t4/0", "t4/1", "h100/1"]
    assert kube.run(pod("own", 10, annotations={"qgpu.io/prefer-models": "h100"})) == "h100/1"

    set_policy(kube, models=["L4"])
    kube.create(pod("confined", 10))
    kube.pending("confined", "the models that its SchedulingPolicy allows")
    set_policy(kube, models=["L4", "Tesla T4"])
    assert kube.running("confined", seconds=20)["spec"]["nodeName"] == "t4"


def test_small_pods_do_not_pass_a_large_one_for_ever(kube, lab):
    set_policy(kube, reserveAfterSeconds=1, models=["T4"])
    assert [kube.run(pod(name, 100)) for name in "ab"] == ["t4/0", "t4/1"]
    kube.create(pod("large", 200))
    assert "keeps room on t4" in kube.event("large", "GPUReserved")
    becomes(lambda: kept_on(kube), ["t4"])
    lab.kill_and_restart("operator")

    kube.remove("a", force=True)
    kube.create(pod("small", 100))
    kube.pending("small", "kept for a pod that has waited longer")
    kube.run(pod("important", 100, **priority(kube, 100, "Never")))

    for name in ("important", "b"):
        kube.remove(name, force=True)
    assert kube.cards("large") == "t4/0,1"
    assert events(kube, "GPUPreempted") == []


def test_room_is_kept_for_a_gang_and_not_for_a_gated_pod(kube):
    set_policy(kube, reserveAfterSeconds=1)
    kube.create(pod("gated", 200, schedulingGates=[{"name": "example.com/queue"}]))
    kube.run(pod("a", 100))
    kube.create(*(member("g", index, 2, 200) for index in range(2)))
    becomes(lambda: kept_on(kube), ["h100", "t4"])
    kube.create(pod("small", 10))
    kube.pending("small", "kept for a pod that has waited longer")
    kube.remove("a", force=True)
    kube.all_running(["g-0", "g-1"])
    assert "gated" not in events(kube, "GPUReserved")


def test_a_reservation_does_not_stop_its_pod_from_preempting(kube):
    set_policy(kube, reserveAfterSeconds=1, models=["T4"])
    kube.run(pod("low", 100))
    kube.run(pod("equal", 100, **priority(kube, 100)))
    kube.create(pod("large", 200, **priority(kube, 100)))
    eventually(lambda: kept_on(kube))
    kube.remove("equal", force=True)
    kube.running("large")
    assert events(kube, "GPUPreempted") == ["low"]
    becomes(lambda: kept_on(kube), [])
