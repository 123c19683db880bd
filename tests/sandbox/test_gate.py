"""Nobody is evicted unless the waiting pod will run, and each moved pod will come back."""

import json

import pytest

from qgpu_sandbox.topology import uniform
from tests.support.builders import container, left_to_kube_scheduler, on_node, pod, with_cpu
from tests.support.kube import NODES, Refused
from tests.support.sandboxes import qgpu
from tests.support.waiting import becomes, eventually
from tests.support.workloads import (
    HOLDS,
    MOVABLE,
    SLOW,
    apart_from,
    beside,
    budget,
    cards_of,
    denying,
    deploy,
    events,
    job,
    leaving,
    phases_of_holds,
    priority,
    set_automatic,
    set_ready,
    stateful_set,
    tainted,
)

PLAN = uniform(2, 1, "T4")
LINGERING = {"annotations": SLOW, "terminationGracePeriodSeconds": 600}
SCATTERED = MOVABLE | {"qgpu.io/node-policy": "spread"}


@pytest.fixture(autouse=True)
def _no_holds_left(kube):
    yield
    set_automatic(kube, False)
    kube.empty_namespace()
    kube.delete(HOLDS)
    becomes(lambda: tainted(kube), [])


def untouched(kube):
    return (leaving(kube), phases_of_holds(kube), events(kube, "GPUPreempted")) == ([], [], [])


def told(kube, name, text):
    """Waits for an event that says why nobody was evicted for the pod."""
    selector = f"involvedObject.name={name},reason=GPUCannotMakeRoom"
    return eventually(lambda: text in json.dumps(kube.items(kube.path("events"), fieldSelector=selector)))


def defrag(kube, *arguments):
    return qgpu("defrag", *arguments, env={"KUBECONFIG": kube.kubeconfig})


def test_a_pod_that_may_not_be_bound_evicts_nobody(kube):
    deploy(kube, pod("serve", 100), 2)
    with denying(kube, "pods/binding", "request.name == 'barred'"):
        kube.create(pod("barred", 100, **priority(kube, 100)))
        told(kube, "barred", "would be refused")
        assert untouched(kube)


@pytest.mark.parametrize(("barred", "other"), [("gpu-1", "gpu-2"), ("gpu-2", "gpu-1")])
def test_a_pod_that_is_barred_from_one_node_preempts_on_the_other(kube, barred, other):
    kube.run(pod("spared", 100, **on_node(barred)))
    kube.run(pod("victim", 100, **priority(kube, 10)))
    with denying(kube, "pods/binding", f"object.target.name == '{barred}'"):
        assert kube.run(pod("urgent", 100, **priority(kube, 100))) == f"{other}/0"
    assert kube.phases() == {"spared": "Running", "urgent": "Running"}


def test_a_binding_that_is_refused_after_all_gives_the_room_back_and_is_not_planned_again(kube):
    deploy(kube, pod("serve", 100, **LINGERING), 2)
    kube.create(pod("barred", 100, **priority(kube, 100)))
    (victim,) = eventually(lambda: leaving(kube))
    with denying(kube, "pods/binding", "request.name == 'barred'"):
        kube.remove(victim, force=True)
        becomes(lambda: phases_of_holds(kube), ["Abandoned"])
        becomes(lambda: len(cards_of(kube, "serve")), 2)
    told(kube, "barred", "an earlier plan did not work, as the Binding")
    assert (leaving(kube), phases_of_holds(kube)) == ([], ["Abandoned"])
    kube.delete(HOLDS)
    eventually(lambda: leaving(kube))


def test_a_node_is_not_tainted_against_a_pod_that_may_not_be_given_the_toleration(kube):
    deploy(kube, with_cpu("serve", 100, 1), 2)
    with denying(kube, "pods", "request.operation == 'UPDATE' && request.name == 'urgent'"):
        kube.run(with_cpu("urgent", 100, 1, **priority(kube, 100)))
    becomes(lambda: phases_of_holds(kube), ["Done"])


def test_a_victims_finalizer_does_not_keep_its_cards(kube):
    kube.run(pod("fixed", 100, **priority(kube, 100)))
    kube.run(pod("victim", 100))
    kube.patch(kube.path(name="victim"), {"metadata": {"finalizers": ["example.com/keep"]}})
    try:
        kube.run(pod("urgent", 100, **priority(kube, 100)))
    finally:
        kube.patch(kube.path(name="victim"), {"metadata": {"finalizers": None}})


def test_room_that_kube_scheduler_will_not_use_is_given_back(kube):
    """The pod that it must run beside ends while the victim is leaving."""
    kube.create(pod("cache", labels={"app": "cache"}, **on_node("gpu-1")))
    deploy(kube, pod("serve", 100, **LINGERING), 2)
    kube.create(pod("urgent", 100, **beside("cache"), **priority(kube, 100)))
    (victim,) = eventually(lambda: leaving(kube))
    kube.remove("cache", force=True), kube.remove(victim, force=True)
    becomes(lambda: (len(cards_of(kube, "serve")), phases_of_holds(kube)), (2, ["Abandoned"]), 45)
    assert kube.items(HOLDS)[0]["status"]["failedOn"] == [kube.pod("urgent")["metadata"]["uid"]]


def test_the_pod_that_it_must_run_beside_stays(kube):
    kube.run(pod("cache", 60, labels={"app": "cache"}, **on_node("gpu-1")))
    kube.run(pod("other", 40, **on_node("gpu-1"), **priority(kube, 50)))
    kube.create(pod("large", 50, **beside("cache"), **priority(kube, 100)))
    told(kube, "large", f"must run beside pod {kube.namespace}/cache")
    assert untouched(kube)
    kube.run(pod("small", 40, **beside("cache"), **priority(kube, 100)))
    assert kube.phases() == {"cache": "Running", "small": "Running", "large": "Pending"}


@pytest.mark.parametrize(
    "rule",
    [apart_from("urgent"), {"containers": [container(50, ports=[{"containerPort": 1, "hostPort": 80}])]}],
)
def test_replicas_that_must_be_apart_preempt_on_different_nodes(kube, rule):
    for name in "ab":
        kube.run(pod(name, 50, **LINGERING, **on_node("gpu-1")))
        kube.run(pod(f"better-{name}", 50, **LINGERING, **on_node("gpu-2"), **priority(kube, 10)))
    fields = {"labels": {"app": "urgent"}, **rule, **priority(kube, 100)}
    kube.create(*(pod(name, 50, **fields) for name in ("one", "two")))
    victims = eventually(lambda: len(leaving(kube)) == 2 and leaving(kube))
    assert sorted(kube.pod(name)["spec"]["nodeName"] for name in victims) == ["gpu-1", "gpu-2"]
    for name in victims:
        kube.remove(name, force=True)
    assert (sorted(map(kube.cards, ["one", "two"])), leaving(kube)) == (["gpu-1/0", "gpu-2/0"], [])


def test_a_pod_that_it_must_avoid_goes_and_its_replacement_stays_away(kube):
    kube.run(pod("fixed", 100, **on_node("gpu-2"), **priority(kube, 100)))
    deploy(kube, pod("noisy", 10, **LINGERING))
    kube.create(pod("urgent", 50, **apart_from("noisy"), **priority(kube, 100)))
    (victim,) = eventually(lambda: leaving(kube))
    (replacement,) = eventually(lambda: kube.pods(labelSelector="app=noisy").keys() - {victim})
    kube.pending(replacement, "qGPU")
    eventually(lambda: "qgpu.io/reserved" in json.dumps(kube.pod(replacement)["spec"]))
    kube.remove(victim, force=True)
    assert (kube.cards("urgent"), kube.phases()[replacement]) == ("gpu-1/0", "Pending")


def test_a_pod_whose_status_cannot_be_written_keeps_its_neighbour_too(kube):
    """A Binding's annotations are stored unchecked, which can take a pod past the limit on their size."""
    kube.run(pod("fixed", 100, **on_node("gpu-2"), **priority(kube, 100)))
    kube.run(pod("neighbour", 30))
    kube.run(pod("model", 30))
    allocation = {"qgpu.io/allocation": kube.pod("model")["metadata"]["annotations"]["qgpu.io/allocation"]}
    kube.remove("model", force=True)
    kube.create(pod("bloated", 30, nodeSelector={"no-such": "node"}))
    metadata = {"name": "bloated", "annotations": allocation | {"filler": "x" * 2**18}}
    kube.as_operator().post(
        kube.path(name="bloated/binding"), {"metadata": metadata, "target": {"name": "gpu-1"}}
    )
    becomes(lambda: kube.core_in_status().get("gpu-1/0"), 60)
    kube.create(pod("urgent", 100, **priority(kube, 100)))
    told(kube, "urgent", "status cannot be written")
    assert untouched(kube)


def test_the_api_server_judges_a_pod_that_is_not_ready(kube):
    deploy(kube, pod("web", 100), 2)
    path = budget(kube, "keep", ["web"], minAvailable=2)
    unready, _ = kube.pods()
    set_ready(kube, unready, False)
    becomes(lambda: kube.get(path)["status"]["currentHealthy"], 1)
    kube.create(pod("urgent", 100, **priority(kube, 100)))
    told(kube, "urgent", "disruption budget")
    kube.patch(path, {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}})
    kube.running("urgent")
    assert eventually(lambda: events(kube, "GPUPreempted")) == [unready]


def test_many_unready_pods_under_a_budget_do_not_hide_a_pod_that_may_go(kube):
    kube.run(pod("free", 100, **on_node("gpu-1"), **priority(kube, 10)))
    deploy(kube, pod("web", 10), 10)
    path = budget(kube, "keep", ["web"], maxUnavailable=1)
    for name in kube.pods(labelSelector="app=web"):
        set_ready(kube, name, False)
    becomes(lambda: kube.get(path)["status"]["currentHealthy"], 0)
    assert kube.run(pod("urgent", 10, **priority(kube, 100))) == "gpu-1/0"


def asking(name, core, requests, **fields):
    main = container(core)
    main["resources"]["limits"] |= requests
    return pod(name, containers=[main], **on_node("gpu-1"), **fields)


def test_a_resource_that_is_not_short_makes_no_victim(kube):
    offered = {"example.com/link": "100"}
    kube.patch(f"{NODES}/gpu-1/status", {"status": {"capacity": offered, "allocatable": offered}})
    wanted = {"cpu": 40, "example.com/link": 1}
    kube.run(asking("both", 100, wanted, **priority(kube, 10)))
    kube.create(asking("plain", None, wanted))
    kube.running("plain")
    kube.run(asking("urgent", 100, wanted, **priority(kube, 100)))
    assert kube.phases() == {"plain": "Running", "urgent": "Running"}


def test_storage_that_is_freed_is_kept_from_the_default_scheduler(kube):
    deploy(kube, asking("cache", None, {"ephemeral-storage": "450Gi"}, **LINGERING), 2)
    kube.create(asking("urgent", 100, {"ephemeral-storage": "400Gi"}, **priority(kube, 100)))
    (victim,) = eventually(lambda: leaving(kube))
    assert tainted(kube) == ["gpu-1"]
    kube.remove(victim, force=True)
    kube.running("urgent")
    assert sorted(kube.phases().values()) == ["Pending", "Running", "Running"]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"nodeName": "gpu-1"}, "has a nodeName"),
        ({"tolerations": [{"operator": "Exists"}]}, "tolerates every taint"),
    ],
)
def test_a_pod_that_would_be_put_back_at_once_is_no_victim(kube, fields, reason):
    deploy(kube, asking("hog", None, {"cpu": 90}, **fields))
    kube.create(asking("urgent", 100, {"cpu": 40}, **priority(kube, 100)))
    told(kube, "urgent", reason)
    assert untouched(kube)


def test_a_pod_whose_replacement_could_land_in_the_same_zone_is_no_victim(kube):
    for name in ("gpu-1", "gpu-2"):
        kube.patch(f"{NODES}/{name}", {"metadata": {"labels": {"zone": "one"}}})
    deploy(kube, pod("noisy"))
    kube.create(pod("urgent", 100, **apart_from("noisy", key="zone"), **priority(kube, 100)))
    told(kube, "urgent", "in its way again")
    assert untouched(kube)


def test_of_two_partners_the_one_that_is_not_in_the_way_stays(kube):
    kube.run(pod("large", 100, labels={"app": "cache"}, **on_node("gpu-1"), **priority(kube, 10)))
    kube.create(pod("small", labels={"app": "cache"}, **on_node("gpu-1")))
    kube.running("small")
    kube.run(pod("urgent", 100, **beside("cache"), **priority(kube, 100)))
    assert kube.phases() == {"small": "Running", "urgent": "Running"}


def test_a_pod_that_may_take_days_to_stop_is_not_waited_for(kube):
    kube.run(pod("slow", 100, annotations=SLOW, terminationGracePeriodSeconds=864000))
    other = kube.run(pod("other", 100, **priority(kube, 10)))
    kube.remove("slow")
    assert kube.run(pod("urgent", 100, **priority(kube, 100))) == other


def test_an_event_says_nothing_of_another_teams_controller(kube, lab):
    other = lab.kube()
    other.enter_namespace("another-team")
    job(other, pod("secret", 30, annotations=SCATTERED), parallelism=2, backoffLimit=0)
    becomes(lambda: len(cards_of(other, "secret")), 2)
    try:
        set_automatic(kube)
        kube.create(pod("whole", 100))
        told(kube, "whole", "in another namespace")
        assert "Job secret" not in json.dumps(kube.items(kube.path("events")))
    finally:
        other.empty_namespace(alone=False)


def test_no_pod_moves_while_a_quota_would_refuse_its_replacement(kube):
    deploy(kube, pod("web", 30, annotations=SCATTERED), 2)
    path = kube.path("resourcequotas")
    kube.post(path, {"metadata": {"name": "gpu"}, "spec": {"hard": {"requests.cpu": 99}}})
    eventually(lambda: kube.get(f"{path}/gpu").get("status"))
    shown = eventually(
        lambda: "cannot create another pod" in (text := " ".join(defrag(kube).stdout.split())) and text
    )
    assert "No move would free a card" in shown
    set_automatic(kube)
    kube.create(with_cpu("whole", 100, 1))
    told(kube, "whole", "cannot create another pod")
    assert untouched(kube)


def test_an_ordered_set_moves_only_when_its_earlier_pods_are_ready(kube):
    stateful_set(kube, pod("db", 30, annotations=SCATTERED), 2)
    becomes(lambda: cards_of(kube, "db"), ["gpu-1/0", "gpu-2/0"])
    kube.patch(kube.path(name="db-0"), {"metadata": {"annotations": {"qgpu.io/movable": "false"}}})
    set_ready(kube, "db-0", False)
    set_automatic(kube)
    kube.create(pod("whole", 100))
    told(kube, "whole", "another of them is not Ready")
    assert untouched(kube)
    set_ready(kube, "db-0", True)
    kube.running("whole")
    becomes(lambda: cards_of(kube, "db"), ["gpu-1/0"] * 2)


def test_a_job_moves_only_if_it_survives(kube):
    job(kube, pod("fragile", 30, annotations=SCATTERED), backoffLimit=0)
    eventually(lambda: cards_of(kube, "fragile"))
    ignoring = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    job(kube, pod("sturdy", 30, annotations=SCATTERED), backoffLimit=0, podFailurePolicy=ignoring)
    becomes(lambda: cards_of(kube, "sturdy"), ["gpu-2/0"])
    assert defrag(kube, "--apply").returncode == 0
    becomes(lambda: cards_of(kube, "fragile") + cards_of(kube, "sturdy"), ["gpu-1/0"] * 2)


def test_the_operator_judges_the_pod_that_admission_would_make(kube):
    deploy(kube, with_cpu("web", 30, 1, annotations=SCATTERED), 2)
    limits = {"limits": [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]}
    kube.post(kube.path("limitranges"), {"metadata": {"name": "late"}, "spec": limits})
    eventually(lambda: "1Gi" in json.dumps(kube.post(kube.path(), pod("probe"), dryRun="All")))
    set_automatic(kube)
    kube.create(pod("whole", 100))
    told(kube, "whole", "would ask for other resources")
    assert untouched(kube)


def test_the_place_of_a_replacement_that_is_no_longer_wanted_is_given_back(kube):
    kube.run(pod("fixed", 30, **on_node("gpu-2")))
    stateful_set(
        kube, with_cpu("db", 30, 1, annotations=SCATTERED | SLOW, terminationGracePeriodSeconds=600), 1
    )
    becomes(lambda: cards_of(kube, "db"), ["gpu-1/0"])
    set_automatic(kube)
    kube.create(pod("whole", 100))
    becomes(lambda: (leaving(kube), tainted(kube)), (["db-0"], ["gpu-2"]))
    kube.create(pod("next", 70, **on_node("gpu-2")))
    kube.pending("next", "qGPU")
    kube.kubectl("scale", "statefulset/db", "--replicas=0")
    kube.running("next", 30)


def test_the_operator_can_only_try_a_pod_and_set_its_own_taint(kube):
    operator, node = kube.as_operator(), f"{NODES}/gpu-1"
    kube.run(pod("p", 10))
    operator.post(kube.path(), pod("tried"), dryRun="All")
    with pytest.raises(Refused, match="only as a dry run"):
        operator.post(kube.path(), pod("made"))
    for path, patch in [
        (kube.path(name="p"), {"spec": {"activeDeadlineSeconds": 5}}),
        (kube.path(name="p"), {"metadata": {"labels": {"a": "b"}}}),
        (
            kube.path(name="p"),
            {"spec": {"tolerations": [*kube.pod("p")["spec"]["tolerations"], {"operator": "Exists"}]}},
        ),
        (node, {"spec": {"unschedulable": True}}),
        (node, {"spec": {"taints": [{"key": "other", "effect": "NoSchedule"}]}}),
        (node, {"spec": {"taints": [{"key": "qgpu.io/reserved", "effect": "NoExecute"}]}}),
    ]:
        with pytest.raises(Refused, match="only the taint"):
            operator.patch(path, patch)
    operator.patch(node, {"spec": {"taints": [{"key": "qgpu.io/reserved", "effect": "NoSchedule"}]}})
    becomes(lambda: tainted(kube), [])  # as after a crash


@pytest.fixture
def slow_volume(kube):
    lazy = {"provisioner": "example.com/absent", "volumeBindingMode": "WaitForFirstConsumer"}
    kube.post("/apis/storage.k8s.io/v1/storageclasses", {"metadata": {"name": kube.namespace}, **lazy})
    claim = {"storageClassName": kube.namespace, "accessModes": ["ReadWriteOnce"]}
    claim["resources"] = {"requests": {"storage": "1Gi"}}
    kube.post(kube.path("persistentvolumeclaims"), {"metadata": {"name": "data"}, "spec": claim})
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def test_cards_stay_assumed_on_the_node_that_kube_scheduler_chose_until_it_gives_up(kube, slow_volume):
    where = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["gpu-2"]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": where}]}
    kube.create(
        pod("first", 100, affinity={"nodeAffinity": preferred}, **left_to_kube_scheduler(), **slow_volume)
    )
    claim = kube.path("persistentvolumeclaims", "data")
    eventually(lambda: "gpu-2" in kube.get(claim)["metadata"].get("annotations", {}).values())
    kube.create(pod("later", 100, **on_node("gpu-2")))
    kube.pending("later", "qGPU: full")
    kube.delete(claim)
    kube.running("later", 20)
