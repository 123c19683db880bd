"""Groups parked pods by what they ask for, so that a question about all of them costs one search a group."""

from collections.abc import Hashable, Iterator, Set

from qgpu.ledger.entries import LedgerEntry
from qgpu.model.cards import Node, Reason
from qgpu.model.policy import Policy
from qgpu.model.request import PodRequest
from qgpu.placement.engine import on_node
from qgpu.placement.search import OutOfSteps, StepLimit
from qgpu.preemption.victims import Candidate, without
from qgpu_operator.cluster import Cluster
from qgpu_operator.scheduler.requeue import Requeuer, Waiter

_STEPS = 2_000


class ParkedKinds:
    """A pod counts from when it is parked until it next comes to filter."""

    def __init__(self, cluster: Cluster, requeuer: Requeuer) -> None:
        self._cluster, self._ledger, self._requeuer = cluster, cluster.ledger, requeuer
        self._kinds: dict[Hashable, list[Waiter]] = {}

    def add(self, waiter: Waiter) -> None:
        if waiter.reason is not Reason.GANG:  # A gang's members do not get room one by one.
            key = waiter.priority, waiter.request, id(waiter.barred)
            self._kinds.setdefault(key, []).append(waiter)

    def forget_departed(self) -> None:
        for waiters in self._kinds.values():
            waiters[:] = filter(self._still_waits, waiters)
        for key in [key for key, waiters in self._kinds.items() if not waiters]:
            del self._kinds[key]

    def needing_verdicts(self, nodes: Set[str]) -> Iterator[Waiter]:
        """Yields the pods that could preempt on one of the nodes, but for kube-scheduler's old verdict."""
        if not self._kinds:
            return
        entries = {name: self._ledger.bound_entries(name) for name in nodes & self._ledger.node_names()}
        lowest = {name: min(map(self._priority, bound)) for name, bound in entries.items() if bound}
        for waiters in self._kinds.values():
            first, useful, crowded = waiters[0], set(), False
            for name, priority in lowest.items():
                if priority >= first.priority or name in first.barred:
                    continue
                node = self._ledger.node(name)
                lesser = (each for each in entries[name] if self._priority(each) < first.priority)
                if _fits(first.request, without(node, [Candidate.of(each, node) for each in lesser])):
                    useful.add(name)
                    # Only kube-scheduler names victims for CPU and memory.
                    crowded = crowded or not first.request.host.within(node.host_free)
            if useful:
                yield from (each for each in waiters if crowded or not useful.isdisjoint(each.ruled_out))

    def any_fits(self, nodes: list[str], above: int) -> bool:
        """Whether a pod with a priority above that one would fit on one of the nodes now."""
        for waiters in self._kinds.values():
            first = next(filter(self._still_waits, waiters), None) if waiters[0].priority > above else None
            if first and (pod := self._cluster.unbound.get(first.pod.uid)):
                request = self._cluster.quotas.limit(first.request, pod)
                if any(_fits(request, self._ledger.node(name)) for name in nodes if name not in first.barred):
                    return True
        return False

    def _still_waits(self, waiter: Waiter) -> bool:
        return self._requeuer.waiter(waiter.pod.uid) is waiter

    def _priority(self, entry: LedgerEntry) -> int:
        """The ledger has the priority only of a pod with cards."""
        pod = self._cluster.pod(entry.pod)
        return pod.spec.priority if pod else entry.priority


def _fits(request: PodRequest, node: Node) -> bool:
    if not request.host.within(node.host_free):
        return False
    try:
        return on_node(request, node, Policy(), StepLimit(_STEPS, _STEPS)) is not None
    except OutOfSteps:
        return True  # Filter may search for longer, so let it decide.
