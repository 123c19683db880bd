"""Filter and prioritize: which node a pod should go to."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from qgpu.kube.objects import Pod, PodToSchedule, Taint, Toleration
from qgpu.kube.reading import pod_ref, pod_request
from qgpu.model.errors import QGPUError
from qgpu.model.request import PodRequest
from qgpu.model.selector import parse_selector
from qgpu.placement.engine import Placement, best, candidates
from qgpu.placement.ledger import Stage
from qgpu.placement.refusal import Refusal
from qgpu_operator.cluster import Cluster
from qgpu_operator.leadership import Leadership
from qgpu_operator.waiting import WaitingRoom

log = logging.getLogger(__name__)

MAX_SCORE = 10


def request_with_selector(pod: Pod) -> PodRequest:
    return replace(pod_request(pod.spec), selector=parse_selector(pod.metadata.annotations))


class Scheduler:
    def __init__(self, cluster: Cluster, leadership: Leadership, waiting: WaitingRoom) -> None:
        self._cluster, self._leadership, self._waiting = cluster, leadership, waiting
        self._ledger = cluster.ledger

    async def filter(self, pod: PodToSchedule, offered: Sequence[str]) -> Sequence[str] | Refusal:
        """Binds are asynchronous, so scores alone would be stale: where it may, filter picks and holds."""
        request = request_with_selector(pod)
        if not request.containers:
            return offered
        policy, _ = await self._cluster.policy_for(pod)
        await self._leadership.current_term()

        # Nothing is awaited from here on, so the ledger cannot change under the decision.
        ref = pod_ref(pod)
        self._ledger.release(ref.uid, Stage.HELD)
        if self._ledger.claim(ref.uid) is not None:
            raise QGPUError("an earlier Binding of this pod has landed or still may")
        placements = candidates(request, map(self._ledger.node, offered), policy)
        if isinstance(placements, Refusal):
            self._waiting.add(pod, request, offered)
            log.info("refused", extra={"pod": str(ref), "uid": ref.uid, "reason": str(placements)})
            return placements
        self._waiting.remove(ref.uid)
        if _has_soft_preferences(pod):
            return [placement.node for placement in placements]
        chosen = best(self._least_tainted(pod, placements))
        self._ledger.hold(ref, chosen, time.monotonic())
        log.info("held", extra={"pod": str(ref), "uid": ref.uid, "node": chosen.node})
        return [chosen.node]

    async def prioritize(self, pod: PodToSchedule, offered: Sequence[str]) -> dict[str, int]:
        scores = dict.fromkeys(offered, 0)
        request = request_with_selector(pod)
        if request.containers:
            policy, _ = await self._cluster.policy_for(pod)
            placements = candidates(request, map(self._ledger.node, offered), policy)
            if not isinstance(placements, Refusal):
                scores.update(_scaled(placements))
        return scores

    def _least_tainted(self, pod: PodToSchedule, placements: list[Placement]) -> list[Placement]:
        def objections(placement: Placement) -> int:
            node = self._cluster.nodes.objects.get(placement.node)
            return sum(
                taint.effect == "PreferNoSchedule"
                and not any(_tolerates(toleration, taint) for toleration in pod.spec.tolerations)
                for taint in (node.spec.taints if node else ())
            )

        counts = [objections(placement) for placement in placements]
        fewest = min(counts)
        return [placement for placement, count in zip(placements, counts, strict=True) if count == fewest]


def _scaled(placements: list[Placement]) -> dict[str, int]:
    """Stretches merits over the extender's eleven steps, where close nodes would otherwise tie."""
    lowest = min(placement.merit for placement in placements)
    spread = max(placement.merit for placement in placements) - lowest
    return {p.node: int(MAX_SCORE * ((p.merit - lowest) / spread)) if spread else 0 for p in placements}


def _has_soft_preferences(pod: PodToSchedule) -> bool:
    affinity = pod.spec.affinity
    return bool(
        affinity.node_affinity.preferred
        or affinity.pod_affinity.preferred
        or affinity.pod_anti_affinity.preferred
        or any(rule.when_unsatisfiable == "ScheduleAnyway" for rule in pod.spec.topology_spread_constraints)
    )


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )
