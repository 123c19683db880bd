"""Keeps the tail of a long queue out of kube-scheduler's own, where it would hold up every new pod.

kube-scheduler retries each pod that an extender has refused at any event in the cluster, and filters all
nodes for it. It leaves a pod alone only while that is being bound. So filter answers such a pod with a node
that does not exist, and bind stays unanswered until the pod is worth another try. Then it fails.
"""

import asyncio
import heapq
import logging
import random
import resource
from collections.abc import Callable
from dataclasses import dataclass, field

from qgpu.apis.objects import Node, Pod
from qgpu.cluster.reading import pod_ref
from qgpu.model import names
from qgpu.model.cards import Reason
from qgpu.model.policy import Policy
from qgpu.placement.refusal import Refusal
from qgpu_operator.cluster import Cluster
from qgpu_operator.scheduler.barred_nodes import BarredNodes
from qgpu_operator.scheduler.parked_kinds import ParkedKinds
from qgpu_operator.scheduler.requeue import LONG_QUEUE, Requeuer, Waiter

log = logging.getLogger(__name__)

PARKING_NODE = "qgpu.io/parked"
"""No node can have a name with a slash."""
HEAD = 20
"""So many pods at the front of the queue are never parked, so that none behind them gets the first try."""
_MOST_PARKED = 10_000
_STAY_SECONDS = 300.0, 900.0
"""The range of the longest stay, after which a pod's reason is brought up to date. It ends before the
httpTimeout of the bind verb."""
_GANG_ARRIVAL_SECONDS = 30.0
"""A younger member's gang may still be arriving, and parking would only delay its start."""
_FIRST_TRY_SECONDS = 10.0
"""How long freed capacity is kept for parked pods. They come back only after kube-scheduler's back-off."""


@dataclass(slots=True)
class _Spot:
    pod: Pod
    waiter: Waiter
    refusal: Refusal
    until: float
    released: asyncio.Event = field(default_factory=asyncio.Event)


def most_parked() -> int:
    """Each parked pod holds a connection, so this raises the limit on open files as far as it may."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return min(_MOST_PARKED, hard // 2)


class Parking:
    def __init__(
        self, cluster: Cluster, requeuer: Requeuer, has_victims: Callable[[str], bool], limit: int
    ) -> None:
        self._cluster, self._requeuer, self._has_victims, self._limit = cluster, requeuer, has_victims, limit
        self._barred = BarredNodes(cluster.node_objects)
        self._kinds = ParkedKinds(cluster, requeuer)
        self._freed = cluster.ledger.subscribe_to_freed()
        """The nodes that have got capacity back, or have opened to some pod, since the last review."""
        self._freed_at: dict[str, float] = {}
        """When the reviews of the last few seconds found each of those nodes."""
        self._yielding_since: dict[str, float] = {}
        """When each pod first gave way to a parked one. A refusal starts that count again."""
        self._spots: dict[str, _Spot] = {}
        self._told: dict[str, Refusal] = {}
        """The refusal that kube-scheduler last got for each pod, and so has put in its condition."""
        self._strays: set[str] = set()
        """The pods that kube-scheduler took back by itself. Parking does not work for them."""
        self._last_of_head: tuple[tuple[int, str], str] | None = None

    def cycle_begins(self, uid: str) -> None:
        if uid in self._spots:
            self._strays.add(uid)
            self._release(uid)

    def park(self, pod: Pod, refusal: Refusal, offered: list[str]) -> bool:
        """Parks a pod that has just been refused, if its condition says why and it can be woken in time."""
        uid, waiter = pod.metadata.uid, self._requeuer.waiter(pod.metadata.uid)
        is_told = self._told.get(uid) == refusal and _is_unschedulable(pod)
        self._told[uid] = refusal
        self._yielding_since.pop(uid, None)
        if not (waiter and is_told and self._is_in_tail(waiter) and self._may_stay(pod, waiter)):
            return False
        barred = self._barred.of(pod.spec)
        if barred is None or not barred.isdisjoint(offered) or self._may_fit_elsewhere(waiter, barred):
            return False
        del self._told[uid]
        waiter.barred, waiter.is_parked = barred, True
        self._kinds.add(waiter)
        stay = random.Random(uid).uniform(*_STAY_SECONDS)
        self._spots[uid] = _Spot(pod, waiter, refusal, self._cluster.clock() + stay)
        log.info("parked", extra={"pod": str(pod_ref(pod)), "uid": uid})
        return True

    def must_yield(self, pod: Pod, nodes: list[str]) -> bool:
        """Whether the pod would take freed capacity that a parked pod of higher priority has yet to try.

        kube-scheduler tries a new pod at once, while a parked one takes a second or more.
        """
        freed = [name for name in nodes if name in self._freed or name in self._freed_at]
        if not (freed and self._kinds.any_fits(freed, above=pod.spec.priority)):
            return False
        now = self._cluster.clock()
        return now < self._yielding_since.setdefault(pod.metadata.uid, now) + _FIRST_TRY_SECONDS

    async def stay(self, uid: str) -> str:
        """Returns when the pod should be tried again, with the message that it has until then."""
        if (spot := self._spots.get(uid)) is None:
            return "trying again"
        await spot.released.wait()
        return f"{spot.refusal}; trying again"

    def _is_in_tail(self, waiter: Waiter) -> bool:
        if len(self._requeuer) < LONG_QUEUE or len(self._spots) >= self._limit:
            return False
        return _place(waiter) > (self._last_of_head or self._find_head()[-1])

    def _find_head(self) -> list[tuple[tuple[int, str], str]]:
        head = heapq.nsmallest(HEAD, map(_place, self._requeuer))
        self._last_of_head = head[-1] if len(head) == HEAD else None
        return head

    def _may_stay(self, pod: Pod, waiter: Waiter) -> bool:
        uid, spec = pod.metadata.uid, pod.spec
        if waiter.reason is Reason.MAKING_ROOM or self._has_victims(uid) or uid in self._strays:
            return False
        # kube-scheduler's copy may be the older one, and no event would follow to release the pod.
        if self._cluster.unbound.get(uid, pod).spec != spec:
            return False
        # kube-scheduler would reserve the claims for the pod, or treat its PodGroup as placed.
        if spec.scheduling_group or (spec.resource_claims and spec.scheduler_name != names.CLAIM_SCHEDULER):
            return False
        if waiter.reason is Reason.GANG:
            return pod.age(self._cluster.now()).total_seconds() > _GANG_ARRIVAL_SECONDS
        return bool(waiter.request.containers)

    def _may_fit_elsewhere(self, waiter: Waiter, barred: set[str]) -> bool:
        """Whether only a rule that qGPU cannot follow, such as a volume's zone, keeps the pod off a node."""
        if waiter.reason is Reason.GANG:  # The gang controller asks for new verdicts by itself.
            return False
        placer = self._cluster.placer
        among = placer.fleet.mask(waiter.ruled_out - barred)
        among &= placer.fleet.has_host_capacity(waiter.request.host)
        if not among.any():
            return False
        decision = placer.decision(waiter.request, Policy(), among)
        return bool(decision.best() or decision.search.cut_short)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """The informer may be behind kube-scheduler, so a change that the parked copy has is no news."""
        if old is None or (spot := self._spots.get(old.metadata.uid)) is None:
            return
        if new is None or _essence(new) not in (_essence(old), _essence(spot.pod)):
            self._release(old.metadata.uid)

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._barred.update(old, new) and new is not None:
            self._requeuer.nodes_changed({new.metadata.name})
            self._freed.add(new.metadata.name)

    def release_all(self) -> None:
        for uid in list(self._spots):
            self._release(uid)

    def _release(self, uid: str) -> None:
        if spot := self._spots.pop(uid, None):
            spot.released.set()

    def review(self) -> None:
        """Releases the pods that have reached the head of the queue, have stayed long enough, or are gone."""
        now, requeuer = self._cluster.clock(), self._requeuer
        for _, uid in self._find_head():
            self._release(uid)
        for uid, spot in list(self._spots.items()):
            if now > spot.until or requeuer.waiter(uid) is not spot.waiter or self._has_victims(uid):
                self._release(uid)
        self._kinds.forget_departed()
        self._release_preemptors()
        self._freed_at = {name: at for name, at in self._freed_at.items() if now < at + _FIRST_TRY_SECONDS}
        self._freed_at.update(dict.fromkeys(self._freed, now))
        self._freed.clear()
        unbound = self._cluster.unbound
        self._yielding_since = {uid: since for uid, since in self._yielding_since.items() if uid in unbound}
        self._told = {uid: each for uid, each in self._told.items() if requeuer.waiter(uid)}
        self._strays &= unbound.keys()
        self._barred.keep_only(waiter.barred for waiter in requeuer)

    def _release_preemptors(self) -> None:
        """Preemption goes by kube-scheduler's last verdict on the nodes, which only a new try renews."""
        for waiter in self._kinds.needing_verdicts(self._freed):
            spot = self._spots.get(waiter.pod.uid)
            if spot and spot.pod.spec.preemption_policy != "Never":
                self._release(waiter.pod.uid)

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(1)
                self.review()
        finally:
            self.release_all()


def _place(waiter: Waiter) -> tuple[tuple[int, str], str]:
    return waiter.rank, waiter.pod.uid


def _is_unschedulable(pod: Pod) -> bool:
    return any(each.reason == "Unschedulable" for each in pod.status.conditions)


def _essence(pod: Pod) -> object:
    """A touch changes the annotations."""
    metadata = pod.metadata
    return (
        metadata.uid,
        metadata.annotations,
        metadata.labels,
        pod.spec,
        pod.is_active,
        _is_unschedulable(pod),
    )
