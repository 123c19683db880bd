"""Moving pods to free whole cards: automatically, and with `qgpu defrag`."""

import json

import pytest

from qgpu_sandbox.topology import uniform
from tests.support.builders import container, on_node, pod, with_cpu
from tests.support.kube import NODES
from tests.support.sandboxes import qgpu
from tests.support.waiting import becomes, eventually
from tests.support.workloads import (
    HOLDS,
    MOVABLE,
    SLOW,
    budget,
    cards_of,
    deploy,
    events,
    leaving,
    phases_of_holds,
    set_automatic,
    started_long_ago,
)

BOTH_MODES = True
PLAN = uniform(2, 1, "T4")
APART = {"qgpu.io/node-policy": "spread"}


@pytest.fixture(autouse=True)
def _manual_again(kube):
    yield
    set_automatic(kube, False)
    kube.delete(HOLDS)
    for path in ("gpu-1", "gpu-2"):
        kube.patch(f"{NODES}/{path}", {"spec": {"taints": None}})


def scatter(kube, annotations=MOVABLE, **spec):
    """A 30 % share on each of the two cards."""
    for name, card in (("a", "gpu-1/0"), ("b", "gpu-2/0")):
        assert deploy(kube, pod(name, 30, annotations=APART | annotations, **spec)) == [card]
    started_long_ago(kube, "b")


def defrag(kube, *arguments):
    return qgpu("defrag", *arguments, env={"KUBECONFIG": kube.kubeconfig})


def test_one_move_and_all_three_run(kube):
    scatter(kube)
    set_automatic(kube)
    assert kube.run(pod("whole", 100)) == "gpu-1/0"
    becomes(lambda: cards_of(kube, "a") + cards_of(kube, "b"), ["gpu-2/0"] * 2)
    becomes(lambda: phases_of_holds(kube), ["Done"])
    (moved,) = eventually(lambda: events(kube, "GPUMoved"))
    assert f"by SchedulingPolicy default to make room for pod {kube.namespace}/whole" in kube.event(
        moved, "GPUMoved"
    )


def test_a_disruption_budget_stops_it_and_the_pod_is_told(kube):
    scatter(kube)
    budget(kube, "keep", ["a", "b"], minAvailable=2)
    before = kube.pods().keys()
    set_automatic(kube)
    kube.create(pod("whole", 100))
    assert f"disruption budget {kube.namespace}/keep" in kube.event("whole", "GPUCannotMakeRoom")
    assert (kube.pods().keys(), leaving(kube), phases_of_holds(kube)) == (before | {"whole"}, [], [])


def test_only_marked_pods_move_and_a_namespace_can_mark_them(kube):
    scatter(kube, annotations={})
    set_automatic(kube)
    kube.create(pod("whole", 100))
    assert "is not marked qgpu.io/movable" in kube.event("whole", "GPUCannotMakeRoom")
    kube.patch(f"/api/v1/namespaces/{kube.namespace}", {"metadata": {"labels": MOVABLE}})
    kube.running("whole")


def test_the_hourly_budget_holds_across_a_restart(kube, lab):
    scatter(kube)
    set_automatic(kube, moves=1)
    kube.run(pod("first", 100))
    becomes(lambda: phases_of_holds(kube), ["Done"])
    kube.empty_namespace()
    lab.kill_and_restart("operator")
    scatter(kube)
    kube.create(pod("second", 100))
    assert "allows 1 moves an hour" in kube.event("second", "GPUCannotMakeRoom")
    assert phases_of_holds(kube) == ["Done"]


def test_a_pod_that_lacks_the_cpu_of_a_movable_one_gets_it_too(kube):
    """kube-scheduler then offers no node, so filter never hears of the pod."""
    for name in "ab":
        deploy(kube, with_cpu(name, 30, 40, annotations=APART | MOVABLE))
    started_long_ago(kube, "b")
    set_automatic(kube)
    assert kube.run(with_cpu("large", 100, 90)) == "gpu-1/0"
    becomes(lambda: cards_of(kube, "a"), ["gpu-2/0"])


def test_cpu_that_is_held_is_kept_from_other_pods(kube):
    for name in "ab":
        deploy(
            kube,
            with_cpu(name, 30, 40, annotations=APART | MOVABLE | SLOW, terminationGracePeriodSeconds=600),
        )
    started_long_ago(kube, "b")
    set_automatic(kube)
    kube.create(with_cpu("large", 100, 90))
    eventually(lambda: leaving(kube))
    soft = [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}]
    kube.create(with_cpu("thief", None, 50, schedulerName="qgpu-scheduler", topologySpreadConstraints=soft))
    kube.pending("thief", "on gpu-1 is held for another pod")
    kube.remove("large")
    kube.running("thief")


def test_the_place_of_a_replacement_is_held_through_a_crash(kube, lab):
    scatter(kube, MOVABLE | SLOW, terminationGracePeriodSeconds=600)
    set_automatic(kube)
    with lab.paused("controller-manager"):  # so that the replacement comes late
        kube.create(pod("whole", 100))
        (moved,) = eventually(lambda: leaving(kube))
        lab.kill_and_restart("operator")
        kube.create(pod("thief", 60))
        kube.pending("thief", "qGPU")
    becomes(lambda: cards_of(kube, "a"), ["gpu-2/0"])
    kube.remove(moved, force=True)
    assert kube.cards("whole") == "gpu-1/0"
    becomes(lambda: phases_of_holds(kube), ["Done"])
    assert (leaving(kube), kube.phases()["thief"]) == ([], "Pending")


def test_held_room_expires(kube, lab):
    scatter(kube, MOVABLE | SLOW, terminationGracePeriodSeconds=600)
    assert "moves that have begun go on" in defrag(kube, "--apply", "--timeout=3s").stderr
    becomes(lambda: phases_of_holds(kube), ["Waiting"])
    kube.create(pod("small", 60))
    kube.pending("small", "qGPU")
    with lab.stopped("operator"):
        name = kube.items(HOLDS)[0]["metadata"]["name"]
        kube.patch(f"{HOLDS}/{name}/status", {"status": {"expiresAt": "2020-01-01T00:00:00Z"}})
    assert kube.cards("small") == "gpu-1/0"
    becomes(lambda: phases_of_holds(kube), ["Expired"])


def test_the_command_shows_the_moves_and_then_makes_them(kube):
    scatter(kube)
    (first,) = kube.pods(labelSelector="app=a")
    lines = [line.split() for line in defrag(kube).stdout.splitlines()]
    assert [f"{kube.namespace}/{first}", "gpu-1/0", "gpu-2/0"] in lines
    assert ["gpu-1/0", "###.......", "30,", "4608", "free"] in lines
    assert ["gpu-2/0", "###.......", "30,", "4608", "######....", "60,", "9216"] in lines
    too_many = defrag(kube, "--cards", 2, "--apply")
    assert (too_many.returncode, "can free 1 card, not 2" in too_many.stderr) == (1, True)
    assert phases_of_holds(kube) == []

    done = defrag(kube, "--cards", 1, "--apply", "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["wholeCardsAfter"]) == (0, 1), done.stderr
    assert "card gpu-1/0: free" in done.stderr
    assert "Evicted by admin with qgpu defrag" in kube.event(first, "GPUMoved")
    becomes(kube.core_in_status, {"gpu-2/0": 60})
    assert kube.run(pod("whole", 100)) == "gpu-1/0"


def test_marking_pods_is_advised_only_if_one_is_not_marked(kube):
    spread = pod("a", 30, annotations=MOVABLE | {"qgpu.io/replica-spread": "card"})
    assert sorted(deploy(kube, spread, replicas=2)) == ["gpu-1/0", "gpu-2/0"]
    refusal = defrag(kube, "--cards", 1).stderr
    assert "keeps to replicaSpread" in refusal
    assert "mark more pods" not in refusal
    deploy(kube, pod("b", 30))
    assert "mark more pods qgpu.io/movable" in defrag(kube, "--cards", 1).stderr


def test_no_pod_moves_to_where_it_could_not_run(kube):
    deploy(kube, pod("a", 30, annotations=MOVABLE, **on_node("gpu-1")))
    deploy(kube, with_cpu("b", 30, 50, annotations=APART | MOVABLE))

    def moves():
        return [move["pod"][0] for move in json.loads(defrag(kube, "-o", "json").stdout)["moves"]]

    assert moves() == ["b"]
    kube.patch(f"{NODES}/gpu-1", {"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}})
    assert moves() == []
    kube.patch(f"{NODES}/gpu-1", {"spec": {"taints": None}})
    kube.create(with_cpu("hog", None, 50, **on_node("gpu-1")))
    kube.running("hog")
    assert moves() == []


def test_pods_that_may_not_move_are_named_with_the_reason(kube):
    kube.run(pod("bare", 10, annotations=MOVABLE))
    deploy(
        kube,
        pod(
            "port",
            annotations=MOVABLE,
            containers=[container(10, ports=[{"containerPort": 80, "hostPort": 80}])],
        ),
    )
    shown = defrag(kube).stdout
    assert f"has no controller to replace it: {kube.namespace}/bare" in shown
    assert f"has a host port: {kube.namespace}/port-" in shown
    assert "No move would free a card" in shown


def test_a_plan_that_has_gone_stale_is_not_begun(kube):
    scatter(kube)
    (mover,) = kube.pods(labelSelector="app=a").values()
    owner = {key: mover["metadata"]["ownerReferences"][0][key] for key in ("kind", "name", "uid")}
    uuids = {card: gpu["spec"]["uuid"] for card, gpu in kube.gpus().items()}

    def room(node, core):
        return {
            "nodeName": node,
            "cards": [{"uuid": uuids[f"{node}/0"], "core": core, "memoryMiB": 15360 * core // 100}],
        }

    eviction = {
        "pod": {key: mover["metadata"][key] for key in ("namespace", "name", "uid")},
        "replacement": {"controller": owner, "room": room("gpu-2", 30)},
    }
    spec = {
        "cause": "Defragmentation",
        "requestedBy": "a test",
        "room": room("gpu-1", 100),
        "evictions": [eviction],
    }
    kube.run(pod("latecomer", 60, **on_node("gpu-2")))
    kube.post(
        HOLDS,
        {"apiVersion": "qgpu.io/v1alpha1", "kind": "GPUHold", "metadata": {"name": "stale"}, "spec": spec},
    )
    becomes(lambda: phases_of_holds(kube), ["Abandoned"])
    assert "on gpu-2 has been taken" in kube.items(HOLDS)[0]["status"]["message"]
    assert cards_of(kube, "a") == [kube.run(pod("after", 70))] == ["gpu-1/0"]
