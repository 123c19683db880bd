"""Filter and prioritize: which node a pod should go to."""

import logging
import time
from collections.abc import Collection, Sequence

from qgpu.kube.objects import Pod, PodToSchedule, Taint, Toleration
from qgpu.kube.reading import pod_ref, request_with_selector
from qgpu.model.cards import Reason
from qgpu.model.errors import QGPUError
from qgpu.model.policy import Policy
from qgpu.model.request import PodRequest
from qgpu.placement.ledger import Stage
from qgpu.placement.refusal import Refusal
from qgpu_operator.cluster import Cluster
from qgpu_operator.leadership import Leadership
from qgpu_operator.waiting import WaitingRoom

log = logging.getLogger(__name__)

MAX_SCORE = 10


class Scheduler:
    def __init__(self, cluster: Cluster, leadership: Leadership, waiting: WaitingRoom) -> None:
        self._cluster, self._leadership, self._waiting = cluster, leadership, waiting
        self._ledger, self._placer = cluster.ledger, cluster.placer

    async def filter(self, pod: PodToSchedule, offered: Sequence[str]) -> Sequence[str] | Refusal:
        """Binds are asynchronous, so scores alone would be stale: where it may, filter picks and holds."""
        request = request_with_selector(pod)
        policy, _ = await self._cluster.policy_for(pod, request)
        await self._leadership.current_term()

        # Nothing is awaited from here on, so the ledger cannot change under the decision.
        ref = pod_ref(pod)
        self._ledger.release(ref.uid, Stage.HELD)
        if self._ledger.claim(ref.uid) is not None:
            raise QGPUError("an earlier Binding of this pod has landed or still may")
        self._waiting.remove(ref.uid)
        result = self._nodes_for(pod, request, policy, offered)
        if isinstance(result, Refusal):
            result = self._in_context(result, request, offered)
            self._waiting.add(pod, request, offered)
            log.info("refused", extra={"pod": str(ref), "uid": ref.uid, "reason": str(result)})
        return result

    def _in_context(self, refusal: Refusal, request: PodRequest, offered: Sequence[str]) -> Refusal:
        """`can never fit` holds only for the nodes that were offered, and CPU may free up on the others."""
        with_cards = self._ledger.node_names()
        count = sum(name in with_cards for name in offered)
        if refusal.reason is not Reason.NEVER_FITS or count == len(with_cards):
            return refusal
        others = "for their CPU, memory, taints or labels"
        if not count:
            return Refusal(
                Reason.FULL, f"needs {request}; Kubernetes ruled out all nodes with cards, {others}"
            )
        return Refusal(refusal.reason, f"{refusal.detail}; Kubernetes ruled out other nodes {others}")

    def worth_preempting(self, pod: Pod, nodes: Sequence[str]) -> Collection[str]:
        """kube-scheduler evicts for CPU and memory without seeing cards. That helps only where they fit."""
        request = request_with_selector(pod)
        if not request.containers:
            return nodes
        merits = self._placer.merits(request, Policy(), nodes)
        return () if isinstance(merits, Refusal) else merits

    def _nodes_for(
        self, pod: PodToSchedule, request: PodRequest, policy: Policy, offered: Sequence[str]
    ) -> Sequence[str] | Refusal:
        with_cards = self._ledger.node_names()
        if _has_soft_preferences(pod):
            merits = self._placer.merits(request, policy, offered) if request.containers else offered
            return merits if isinstance(merits, Refusal) else list(merits)
        for nodes in self._by_objections(pod, offered):
            if not request.containers and (plain := [name for name in nodes if name not in with_cards]):
                return plain  # there it strands no card; kube-scheduler may choose among them
            decision = self._placer.decision(request, policy, self._placer.fleet.mask(nodes))
            if chosen := decision.best():
                self._ledger.hold(pod_ref(pod), chosen, time.monotonic())
                log.info(
                    "held", extra={"pod": str(pod_ref(pod)), "uid": pod.metadata.uid, "node": chosen.node}
                )
                return [chosen.node]
            if decision.search.cut_short:
                break
        return decision.search.refusal([self._ledger.node(name) for name in offered])

    async def prioritize(self, pod: PodToSchedule, offered: Sequence[str]) -> dict[str, int]:
        request = request_with_selector(pod)
        policy, _ = await self._cluster.policy_for(pod, request)
        with_cards = self._ledger.node_names()
        if not request.containers and any(name not in with_cards for name in offered):
            return {name: 0 if name in with_cards else MAX_SCORE for name in offered}
        merits = self._placer.merits(request, policy, offered)
        return dict.fromkeys(offered, 0) | ({} if isinstance(merits, Refusal) else _scaled(merits))

    def _by_objections(self, pod: PodToSchedule, offered: Sequence[str]) -> list[Sequence[str]]:
        """The nodes in groups, by how many of their PreferNoSchedule taints the pod does not tolerate."""
        objections = {
            name: sum(
                not any(_tolerates(toleration, taint) for toleration in pod.spec.tolerations)
                for taint in taints
            )
            for name, taints in self._cluster.soft_taints.items()
        }
        if not any(objections.values()):
            return [offered]
        counts = sorted({0, *objections.values()})
        return [[name for name in offered if objections.get(name, 0) == count] for count in counts]


def _scaled(merits: dict[str, float]) -> dict[str, int]:
    """Stretches merits over the extender's eleven steps, where close nodes would otherwise tie."""
    lowest = min(merits.values())
    spread = max(merits.values()) - lowest
    return {
        name: int(MAX_SCORE * ((merit - lowest) / spread)) if spread else 0 for name, merit in merits.items()
    }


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
