"""Which pods of a long queue are parked, and what releases them, in virtual time."""

import asyncio
import random
from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from qgpu.apis import objects
from qgpu.cluster.node_fit import why_not_on
from qgpu.cluster.reading import pod_request
from qgpu.kube.client import Api
from qgpu.ledger.entries import LedgerEntry
from qgpu.model.cards import Host, Reason
from qgpu.model.pod_ref import PodRef
from qgpu.placement.refusal import Refusal
from qgpu_operator.cluster import Cluster
from qgpu_operator.scheduler.barred_nodes import BarredNodes
from qgpu_operator.scheduler.parking import HEAD, Parking
from qgpu_operator.scheduler.requeue import LONG_QUEUE, Requeuer
from tests.support.builders import card, container, node, pod
from tests.support.clock import FakeClock

FULL = Refusal(Reason.FULL, "no card")
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def waiting(uid, created="2030-01-01T00:00:00Z", conditions=(UNSCHEDULABLE,), **fields):
    manifest = pod(uid, 100, **fields) | {"status": {"conditions": conditions}}
    manifest["metadata"] |= {"uid": uid, "namespace": "ns", "creationTimestamp": created}
    return msgspec.convert(manifest, objects.Pod)


class Queue:
    def __init__(self, length=LONG_QUEUE, limit=1000):
        self.clock, self.with_victims, self.ruled_out = FakeClock(), set(), frozenset()
        self.cluster = Cluster(Api(), self.clock, lambda: datetime(2030, 1, 1, 0, 0, 10, tzinfo=UTC))
        self.requeuer = Requeuer(self.cluster.ledger, self.clock)
        self.parking = Parking(self.cluster, self.requeuer, self.with_victims.__contains__, limit)
        for number in range(length):
            self.refuse(waiting(f"old-{number:03}", "2029-01-01T00:00:00Z"))

    def refuse(self, each, refusal=FULL):
        """Returns whether the pod was parked."""
        self.cluster.unbound[each.metadata.uid] = each
        self.parking.cycle_begins(each.metadata.uid)
        self.requeuer.add(each, pod_request(each), self.ruled_out, refusal.reason)
        return self.parking.park(each, refusal, [])

    def refuse_twice(self, each, refusal=FULL):
        assert not self.refuse(each, refusal)
        return self.refuse(each, refusal)

    def fill_node(self, priority):
        """Adds the node "a", which has one CPU, and one card that the pod "tenant" takes."""
        ledger, (only,) = self.cluster.ledger, node("a", card()).cards
        ledger.set_card("object", "a", only)
        ledger.set_offered("a", only.capacity, Host(1000))
        self.bind("tenant", charges={only.uuid: only.capacity}, priority=priority)

    def bind(self, uid, **fields):
        self.cluster.ledger.pod_bound(LedgerEntry(PodRef(uid, "ns", uid), "a", **fields))

    def is_parked(self, uid):
        async def still_waits():
            call = asyncio.create_task(self.parking.stay(uid))
            await asyncio.sleep(0)
            return not call.done()

        self.parking.review()
        return asyncio.run(still_waits())


@pytest.mark.parametrize(
    ("options", "each", "reason", "is_parked"),
    [
        ({}, waiting("p"), Reason.FULL, True),
        ({"length": LONG_QUEUE - 2}, waiting("p"), Reason.FULL, False),
        ({"limit": 0}, waiting("p"), Reason.FULL, False),
        ({}, waiting("p", priority=1), Reason.FULL, False),
        ({}, waiting("p", conditions=()), Reason.FULL, False),
        ({}, waiting("p", conditions=[UNSCHEDULABLE | {"reason": "SchedulerError"}]), Reason.FULL, False),
        ({}, waiting("p", resourceClaims=[{"name": "nic"}]), Reason.FULL, False),
        ({}, waiting("p", schedulingGroup={"podGroupName": "g"}), Reason.FULL, False),
        ({}, waiting("p"), Reason.MAKING_ROOM, False),
        ({}, waiting("p"), Reason.GANG, False),
        ({}, waiting("p", "2029-12-01T00:00:00Z"), Reason.GANG, True),
    ],
)
def test_who_is_parked(options, each, reason, is_parked):
    queue = Queue(**options)
    assert queue.refuse_twice(each, Refusal(reason, "why")) == is_parked
    assert queue.is_parked("p") == is_parked


def test_a_new_reason_reaches_the_pod_before_it_is_parked():
    queue, other = Queue(), Refusal(Reason.FRAGMENTED, "scattered")
    queue.refuse(waiting("p"))
    assert queue.refuse_twice(waiting("p"), other)


def test_a_pod_that_kube_scheduler_takes_back_is_not_parked_again():
    queue = Queue()
    assert queue.refuse_twice(waiting("p"))
    assert not queue.refuse_twice(waiting("p"))


RELEASES = {
    "touch": lambda queue: queue.parking.pod_changed(waiting("p"), waiting("p", annotations={"a": "b"})),
    "deletion": lambda queue: queue.parking.pod_changed(waiting("p"), None),
    "lost condition": lambda queue: queue.parking.pod_changed(waiting("p"), waiting("p", conditions=())),
    "victims": lambda queue: queue.with_victims.add("p"),
    "time": lambda queue: setattr(queue.clock, "now", 901),
    "head": lambda queue: [queue.requeuer.remove(f"old-{n:03}") for n in range(HEAD - 1, LONG_QUEUE)],
    "end of term": lambda queue: queue.parking.release_all(),
}


@pytest.mark.parametrize("event", RELEASES)
def test_what_releases_a_pod(event):
    queue = Queue()
    assert queue.refuse_twice(waiting("p"))
    RELEASES[event](queue)
    assert not queue.is_parked("p")


@pytest.mark.parametrize(
    ("tenant", "fields", "ruled_out", "is_released"),
    [
        (-1, {}, "a", True),
        (0, {}, "a", False),
        (-1, {}, "", False),
        (-1, {"preemptionPolicy": "Never"}, "a", False),
        (-1, {"containers": [container(200)]}, "a", False),
    ],
)
def test_a_pod_gets_a_new_verdict_on_a_node_where_it_could_preempt(tenant, fields, ruled_out, is_released):
    queue = Queue()
    queue.fill_node(tenant)
    queue.bind("rival")
    queue.parking.review()
    queue.ruled_out = frozenset(ruled_out)
    assert queue.refuse_twice(waiting("p", **fields))
    queue.cluster.ledger.pod_ended("rival")
    assert queue.is_parked("p") != is_released


def test_a_pod_gets_a_new_verdict_when_a_lesser_pod_has_the_cpu_beside_a_freed_card():
    queue, main = Queue(), container(100)
    main["resources"]["requests"] = {"cpu": "1"}
    queue.fill_node(0)
    queue.parking.review()
    assert queue.refuse_twice(waiting("p", containers=[main]))
    queue.bind("hog", host=Host(1000))
    queue.cluster.pod_objects["ns/hog"] = waiting("hog", priority=-1)
    queue.cluster.ledger.pod_ended("tenant")
    assert not queue.is_parked("p")


def test_only_a_lesser_pod_yields_freed_cards_and_only_until_the_parked_pod_has_tried():
    queue, lesser = Queue(), waiting("lesser", priority=-1)
    queue.fill_node(0)
    assert queue.refuse_twice(waiting("p"))
    assert not queue.parking.must_yield(lesser, ["a"])
    queue.cluster.ledger.pod_ended("tenant")
    assert queue.parking.must_yield(lesser, ["a"])
    assert not queue.parking.must_yield(waiting("equal"), ["a"])
    queue.parking.release_all()
    queue.parking.review()
    assert queue.parking.must_yield(lesser, ["a"])
    queue.refuse(waiting("p"))
    assert not queue.parking.must_yield(lesser, ["a"])


def test_a_parked_pod_that_never_comes_back_holds_up_a_lesser_one_for_seconds_only():
    queue, lesser = Queue(), waiting("lesser", priority=-1)
    queue.fill_node(0)
    assert queue.refuse_twice(waiting("p"))
    queue.cluster.ledger.pod_ended("tenant")
    assert queue.parking.must_yield(lesser, ["a"])
    queue.clock.now += 11
    assert not queue.parking.must_yield(lesser, ["a"])


def test_a_pod_that_got_a_toleration_during_its_cycle_is_not_parked():
    queue, old = Queue(), waiting("p")
    queue.refuse(old)
    queue.cluster.unbound["p"] = new = waiting("p", tolerations=[{"operator": "Exists"}])
    queue.parking.pod_changed(old, new)
    assert not queue.parking.park(old, FULL, [])


def test_changes_from_before_it_was_parked_release_nothing():
    queue, new, touched = Queue(), waiting("p", conditions=()), waiting("p", annotations={"a": "b"})
    assert queue.refuse_twice(touched)
    queue.parking.pod_changed(None, new)
    queue.parking.pod_changed(waiting("p"), touched)
    assert queue.is_parked("p")


def test_barred_nodes_follow_every_change():
    draw, nodes = random.Random(1), {}
    barred = BarredNodes(nodes)
    specs = [
        waiting("p", nodeSelector=selector, tolerations=tolerations).spec
        for selector in ({}, {"pool": "a"})
        for tolerations in ([], [{"operator": "Exists"}])
    ]
    sets = [barred.of(spec) for spec in specs]
    for _ in range(300):
        old = nodes.pop(name := draw.choice("wxyz"), None)
        taints = (objects.Taint("t", "NoSchedule"),) * draw.randrange(2)
        new = objects.Node(metadata=objects.Metadata(name, labels={"pool": draw.choice("ab")}))
        if new := draw.choice([None, new, replace(new, spec=objects.NodeSpec(taints=taints))]):
            nodes[name] = new
        before = [set(each) for each in sets]
        has_opened = (old or new) and barred.update(old, new)
        assert sets == [{name for name, node in nodes.items() if why_not_on(spec, node)} for spec in specs]
        assert bool(has_opened) == any(was - now for was, now in zip(before, sets, strict=True))
