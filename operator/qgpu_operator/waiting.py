"""Has refused pods retried when room appears.

kube-scheduler cannot see cards, so it may leave a pod alone for minutes after room has appeared.
Touching the pod brings it back. Only as many are touched as would fit, so a long queue costs no writes.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from qgpu.kube.api import Api, ApiError
from qgpu.kube.objects import Pod
from qgpu.kube.reading import pod_ref
from qgpu.model.cards import Node
from qgpu.model.policy import Policy
from qgpu.model.request import PodRequest
from qgpu.placement.engine import after, on_node
from qgpu.placement.ledger import Ledger, PodRef
from qgpu.placement.search import Budget, OutOfSteps
from qgpu.service import wait_for
from qgpu_operator.leadership import Leadership
from qgpu_operator.touch import touch

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 2.0
"""How long room is left for a touched pod. It may never come: CPU or a taint can stop it first."""
_LONGEST_PATIENCE_SECONDS = 300.0
_NEVER = float("-inf")
_TOUCHES_PER_PASS = 50
_STEPS_PER_POD = 2_000


@dataclass(slots=True)
class _Waiter:
    pod: PodRef
    rank: tuple[int, str]
    request: PodRequest
    ruled_out: frozenset[str]
    """GPU nodes that kube-scheduler did not offer."""
    refused_at: float
    touched_at: float = _NEVER
    keeps_room: bool = False
    patience: float = _ANSWER_SECONDS


class WaitingRoom:
    def __init__(self, api: Api, ledger: Ledger, leadership: Leadership) -> None:
        self._api, self._ledger, self._leadership = api, ledger, leadership
        self._waiters: dict[str, _Waiter] = {}
        self._changed_at: dict[str, float] = {}
        """Nodes that may have room for a waiter."""
        self._wake = asyncio.Event()

    def add(self, pod: Pod, request: PodRequest, offered: Sequence[str]) -> None:
        rank = (-pod.spec.priority, pod.metadata.creation_timestamp or "")
        ruled_out = frozenset(self._ledger.node_names()).difference(offered)
        self._waiters[pod.metadata.uid] = _Waiter(pod_ref(pod), rank, request, ruled_out, time.monotonic())

    def remove(self, uid: str) -> None:
        self._waiters.pop(uid, None)

    def nodes_changed(self, nodes: set[str]) -> None:
        if self._waiters:
            self._changed_at.update(dict.fromkeys(nodes, time.monotonic()))
            self._wake.set()

    async def run(self) -> None:
        while True:
            await wait_for(self._wake, 1.0)
            if self._leadership.term is None:
                self._waiters.clear()  # the next leader touches every unbound pod
            for uid in [
                uid for uid in self._waiters if self._ledger.has_ended(uid) or self._ledger.claim(uid)
            ]:
                del self._waiters[uid]
            if self._changed_at:
                await asyncio.gather(*(self._touch(waiter) for waiter in self._due(time.monotonic())))

    def _due(self, now: float) -> list[_Waiter]:
        nodes = {name: self._ledger.node(name) for name in self._changed_at}
        no_room: set[tuple[PodRequest, str]] = set()
        due, any_room = [], False
        # Each call that went unanswered lets one more pod try for the same room, so the rounds double.
        extra = sum(_NEVER < waiter.touched_at <= now - _ANSWER_SECONDS for waiter in self._waiters.values())
        for waiter in sorted(self._waiters.values(), key=lambda waiter: waiter.rank):
            filled = self._find_room(waiter, nodes, no_room)
            if filled is None:
                continue
            any_room = True
            if now >= waiter.touched_at + waiter.patience:
                waiter.keeps_room = waiter.touched_at == _NEVER and extra <= 0
                extra -= waiter.touched_at == _NEVER
                waiter.touched_at = now
                waiter.patience = min(waiter.patience * 2, _LONGEST_PATIENCE_SECONDS)
                due.append(waiter)
            if waiter.keeps_room and now < waiter.touched_at + _ANSWER_SECONDS:
                nodes[filled.name] = filled
            if len(due) == _TOUCHES_PER_PASS:
                break
        if not any_room:
            self._changed_at.clear()
        return due

    def _find_room(
        self, waiter: _Waiter, nodes: dict[str, Node], no_room: set[tuple[PodRequest, str]]
    ) -> Node | None:
        """A node that has changed since the refusal and could take the pod, as it would be then."""
        budget = Budget(_STEPS_PER_POD, _STEPS_PER_POD)
        for name, node in nodes.items():
            is_news = self._changed_at[name] > waiter.refused_at and name not in waiter.ruled_out
            if not is_news or (waiter.request, name) in no_room:
                continue
            try:
                placement = on_node(waiter.request, node, Policy(), budget)
            except OutOfSteps:
                return node  # filter has the larger budget; let it decide
            if placement is not None:
                return after(node, placement)
            no_room.add((waiter.request, name))
        return None

    async def _touch(self, waiter: _Waiter) -> None:
        try:
            pod = await touch(self._api, waiter.pod)
        except ApiError as error:
            waiter.patience = (
                min(waiter.patience, 2 * _ANSWER_SECONDS) if error.transient else waiter.patience
            )
            log.warning("could not have a pod retried", extra={"pod": str(waiter.pod), "error": str(error)})
        else:
            if pod is None or pod.metadata.uid != waiter.pod.uid:
                self.remove(waiter.pod.uid)
