"""Finds the refused pods that fit now that their quota has grown, or other pods have left it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from qgpu.model.cards import NOTHING, Amount, Reason
from qgpu.model.placement import Placement
from qgpu.model.policy import Policy
from qgpu.model.request import PodRequest
from qgpu.placement.engine import NodeSearch
from qgpu_operator.cluster import Cluster
from qgpu_operator.scheduler.requeue import Waiter

_TOUCHES_PER_PASS = 50


class QuotaWaits:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def freed(self, waiters: Iterable[Waiter]) -> list[Waiter]:
        """Chooses the pods to touch now: of each namespace, only as many as its quota could take."""
        now, due = self._cluster.clock(), []
        promised: defaultdict[str, Amount] = defaultdict(Amount)
        place = cache(self._place)
        limited = (each for each in waiters if each.request.allowance and each.reason is not Reason.GANG)
        for waiter in sorted(limited, key=lambda each: each.rank):
            pod, namespace = self._cluster.pod(waiter.pod), waiter.pod.namespace
            request = self._cluster.quotas.limit(waiter.request, pod) if pod else waiter.request
            if not _has_grown(waiter.request, request):
                continue
            left = request.allowance and request.allowance.plus(NOTHING.minus(promised[namespace]))
            placement = self._in_reservation(waiter, request) or place(
                replace(request, allowance=left), frozenset(waiter.barred)
            )
            if placement is None:
                if left == request.allowance:  # It now waits for cards, of which the Requeuer hears.
                    waiter.request = request
                continue
            if waiter.is_due(now):
                waiter.note_touch(now)
                due.append(waiter)
            if waiter.may_yet_answer(now):
                promised[namespace] = Amount.sum([promised[namespace], *placement.charges.values()])
            if len(due) == _TOUCHES_PER_PASS:
                break
        return due

    def _in_reservation(self, waiter: Waiter, request: PodRequest) -> Placement | None:
        ledger, search = self._cluster.ledger, NodeSearch(request, Policy())
        placements = (search.on(ledger.reserved_cards(each)) for each in ledger.reservations(*waiter.owners))
        return next(filter(None, placements), None)

    def _place(self, request: PodRequest, barred: frozenset[str]) -> Placement | None:
        placer = self._cluster.placer
        among = placer.fleet.has_host_capacity(request.host) & ~placer.fleet.mask(barred)
        return placer.decision(request, Policy(), among).best()


def _has_grown(before: PodRequest, now: PodRequest) -> bool:
    return not (before.allowance and now.allowance and now.allowance.amount.within(before.allowance.amount))
