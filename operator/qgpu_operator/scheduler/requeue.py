"""Has refused pods retried when capacity is freed.

kube-scheduler cannot see cards, so it may leave a pod alone for minutes after capacity is freed.
Annotating (touching) the pod requeues it. Only as many are touched as would fit, which saves writes.
"""

import asyncio
import logging
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass

from qgpu.apis.objects import Pod
from qgpu.cluster.reading import owners, pod_ref
from qgpu.kube.client import Api, ApiError
from qgpu.ledger.entries import Reservation
from qgpu.ledger.ledger import Ledger
from qgpu.model.cards import Node, Reason
from qgpu.model.pod_ref import PodRef
from qgpu.model.policy import Policy
from qgpu.model.request import PodRequest
from qgpu.placement.engine import NodeSearch, after, on_node
from qgpu.placement.refusal import Refusal
from qgpu.placement.search import OutOfSteps, StepLimit
from qgpu.service import wait_for
from qgpu_operator.annotate_pod import touch
from qgpu_operator.leadership import Leadership
from qgpu_operator.scheduler.reservations import cards_for

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 2.0
"""How long a touched pod has to reach filter. It may never do so, as CPU or a taint can stop it first."""
_LONGEST_PATIENCE_SECONDS = 300.0
_MISS_SECONDS = 5.0
_NEVER = float("-inf")
_TOUCHES_PER_PASS = 50
LONG_QUEUE = 100
_STEPS_PER_POD = 2_000


@dataclass(slots=True)
class Waiter:
    pod: PodRef
    rank: tuple[int, str]
    request: PodRequest
    reason: Reason
    ruled_out: frozenset[str]
    """GPU nodes that kube-scheduler did not offer."""
    refused_at: float
    owners: list[str]
    barred: Set[str]
    """The nodes whose freed capacity is of no use to it."""
    is_parked: bool = False
    """If so, kube-scheduler does not retry it when a node that it ruled out gets CPU or memory back."""
    touched_at: float = _NEVER
    has_first_turn: bool = False
    """Whether pods behind it are left untouched while it has time to take the freed capacity."""
    patience: float = _ANSWER_SECONDS

    @property
    def priority(self) -> int:
        return -self.rank[0]

    def is_due(self, now: float) -> bool:
        return now >= self.touched_at + self.patience

    def may_yet_answer(self, now: float) -> bool:
        return now < self.touched_at + _ANSWER_SECONDS

    def may_use(self, node: Node) -> bool:
        return node.name not in self.barred and (
            not self.is_parked or self.request.host.within(node.host_free)
        )

    def note_touch(self, now: float) -> None:
        self.touched_at = now
        self.patience = min(self.patience * 2, _LONGEST_PATIENCE_SECONDS)


class Requeuer:
    def __init__(
        self,
        ledger: Ledger,
        clock: Callable[[], float],
        with_more_quota: Callable[[Iterable[Waiter]], list[Waiter]] = lambda waiters: [],
    ) -> None:
        """`with_more_quota` picks the waiters to touch because their quotas now leave them enough."""
        self._ledger, self._clock, self._with_more_quota = ledger, clock, with_more_quota
        self._waiters: dict[str, Waiter] = {}
        self._freed_at: dict[str, float] = {}
        """When capacity was last freed on each node that may fit a waiter."""
        self._last_refusals: dict[str, tuple[Refusal, float]] = {}
        self._last_ruled_out: frozenset[str] = frozenset()
        self._stale: set[str] = set()
        self._answering = ""
        """The UID of the touched pod that has last come to filter."""
        self._misses: deque[float] = deque(maxlen=_TOUCHES_PER_PASS)
        """When touched pods were refused again."""
        self._wake = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiters)

    def __iter__(self) -> Iterator[Waiter]:
        return iter(self._waiters.values())

    def add(self, pod: Pod, request: PodRequest, ruled_out: frozenset[str], reason: Reason) -> None:
        rank = (-pod.spec.priority, pod.metadata.creation_timestamp or "")
        if ruled_out == self._last_ruled_out:
            ruled_out = self._last_ruled_out  # Similar pods share one copy, to save memory.
        self._last_ruled_out = ruled_out
        self._waiters[pod.metadata.uid] = Waiter(
            pod_ref(pod), rank, request, reason, ruled_out, self._clock(), owners(pod), ruled_out
        )
        if self._answering == pod.metadata.uid:
            self._misses.append(self._clock())

    def debounce(self, uid: str, refusal: Refusal) -> Refusal:
        """In a long queue, repeats the pod's previous refusal for as long as the reason is the same.

        kube-scheduler retries refused pods at every change, and writes each new message to their status.
        """
        last, since = self._last_refusals.get(uid, (refusal, _NEVER))
        is_recent = self._clock() < since + _LONGEST_PATIENCE_SECONDS
        if len(self._last_refusals) < LONG_QUEUE or last.reason is not refusal.reason or not is_recent:
            self._last_refusals[uid] = refusal, self._clock()
        return self._last_refusals[uid][0]

    def remove(self, uid: str) -> None:
        waiter = self._waiters.pop(uid, None)
        self._answering = uid if waiter and waiter.touched_at != _NEVER else ""

    def waiter(self, uid: str) -> Waiter | None:
        return self._waiters.get(uid)

    def demand(self) -> Counter[tuple[str, PodRequest, Reason]]:
        """Counts the waiting pods by their namespace, their request and the reason for their refusal."""
        return Counter((each.pod.namespace, each.request, each.reason) for each in self._waiters.values())

    def nodes_changed(self, nodes: set[str]) -> None:
        if self._waiters:
            self._freed_at.update(dict.fromkeys(nodes, self._clock()))
            self._wake.set()

    async def run(self, api: Api, leadership: Leadership) -> None:
        while True:
            await wait_for(self._wake, 1.0)
            if leadership.term is None:
                self._waiters.clear()  # The next leader touches every unbound pod.
            for uid in list(self._waiters):
                if self._ledger.has_ended(uid) or self._ledger.entry(uid):
                    del self._waiters[uid]
            self._last_refusals = {u: last for u, last in self._last_refusals.items() if u in self._waiters}
            due = self._with_more_quota(self._waiters.values()) + self._with_new_rules()
            due += self.due() if self._freed_at else ()
            await asyncio.gather(*(self._touch(api, waiter) for waiter in due))

    def due(self) -> list[Waiter]:
        """Chooses the pods to touch now, in the order of kube-scheduler's queue."""
        now, nodes = self._clock(), {name: self._ledger.node(name) for name in self._freed_at}
        candidates: dict[PodRequest, list[str]] = {}
        due, any_fits = [], False
        kept = [each for each in self._ledger.yielding(sys.maxsize) if each.node in nodes]
        # Each touch that came to nothing lets one more pod try for the same capacity, so rounds double.
        extra = sum(_NEVER < waiter.touched_at <= now - _ANSWER_SECONDS for waiter in self._waiters.values())
        extra += sum(now < missed_at + _MISS_SECONDS for missed_at in self._misses)
        for waiter in sorted(self._waiters.values(), key=lambda waiter: waiter.rank):
            if waiter.reason is Reason.GANG:  # The gang controller has its members retried together.
                continue
            filled = self._find_node(waiter, nodes, candidates) or self._find_kept_node(waiter, kept)
            if filled is None:
                continue
            any_fits = True
            if waiter.is_due(now):
                waiter.has_first_turn = waiter.touched_at == _NEVER and extra <= 0
                if waiter.touched_at == _NEVER:
                    extra -= 1
                waiter.note_touch(now)
                due.append(waiter)
            if waiter.has_first_turn and waiter.may_yet_answer(now):
                nodes[filled.name] = filled
            if len(due) == _TOUCHES_PER_PASS:
                break
        if not any_fits:
            self._freed_at.clear()
        return due

    def _find_node(
        self, waiter: Waiter, nodes: dict[str, Node], candidates: dict[PodRequest, list[str]]
    ) -> Node | None:
        """Finds a node that has changed since the refusal and fits the pod. Returns it with the pod on it.

        `candidates` has, for each request, the nodes that are not yet known to be too full for it.
        """
        steps = StepLimit(_STEPS_PER_POD, _STEPS_PER_POD)
        for reservation in self._ledger.reservations(*waiter.owners):
            if self._freed_at.get(reservation.node, _NEVER) <= waiter.refused_at:
                continue
            if NodeSearch(waiter.request, Policy()).on(cards_for(self._ledger, reservation)):
                return nodes[reservation.node]
        if waiter.request not in candidates:
            candidates[waiter.request] = [
                name for name, node in nodes.items() if _could_fit(waiter.request, node)
            ]
        for name in tuple(candidates[waiter.request]):
            node = nodes[name]
            if self._freed_at[name] <= waiter.refused_at or not waiter.may_use(node):
                continue
            try:
                placement = on_node(waiter.request, node, Policy(), steps)
            except OutOfSteps:
                return node  # Filter may search for longer, so let it decide.
            if placement is not None:
                return after(node, placement)
            candidates[waiter.request].remove(name)
        return None

    def _find_kept_node(self, waiter: Waiter, kept: list[Reservation]) -> Node | None:
        """Finds a node that would fit the pod but for a reservation that yields to it."""
        yielding = [each for each in kept if each.priority < -waiter.rank[0] or each.owner == waiter.pod.uid]
        freed = {each.node for each in yielding if self._freed_at[each.node] > waiter.refused_at}
        freed -= waiter.barred
        if not freed:
            return None
        with self._ledger.without(yielding):
            fitting = [
                name for name in freed if NodeSearch(waiter.request, Policy()).on(self._ledger.node(name))
            ]
        return self._ledger.node(fitting[0]) if fitting else None

    def rules_changed(self, namespace: str) -> None:
        """Has the namespace's pods retried, or all pods, because their policies may now allow other cards."""
        self._stale.update(
            uid for uid, each in self._waiters.items() if namespace in ("", each.pod.namespace)
        )
        self._wake.set()

    def _with_new_rules(self) -> list[Waiter]:
        self._stale &= self._waiters.keys()
        return [self._waiters[self._stale.pop()] for _ in range(min(len(self._stale), _TOUCHES_PER_PASS))]

    async def _touch(self, api: Api, waiter: Waiter) -> None:
        try:
            pod = await touch(api, waiter.pod)
        except ApiError as error:
            if error.transient:
                waiter.patience = min(waiter.patience, 2 * _ANSWER_SECONDS)
            log.warning("could not have a pod retried", extra={"pod": str(waiter.pod), "error": str(error)})
        else:
            if pod is None or pod.metadata.uid != waiter.pod.uid:
                self.remove(waiter.pod.uid)


def _could_fit(request: PodRequest, node: Node) -> bool:
    """Quickly rules out nodes by the pod's first container. Every node where the pod fits passes."""
    if not request.containers:
        return True
    first = request.containers[0]
    fitting = sum(
        c.core - c.used.core >= first.core and c.memory_mib - c.used.memory_mib >= (first.memory_mib or 0)
        for c in node.cards
    )
    return fitting >= first.cards
