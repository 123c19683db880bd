"""The scheduling cycle: parse the pod, decide, assume.

Only the start of a cycle awaits, so the ledger cannot change between a decision and its assumption.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from qgpu.apis.objects import Pod
from qgpu.cluster.claims import awaits_claims
from qgpu.cluster.node_fit import RESERVED, tolerates
from qgpu.cluster.reading import assume, owners, pod_ref, pod_request
from qgpu.ledger.entries import Stage
from qgpu.model.errors import QGPUError
from qgpu.placement.refusal import Refusal
from qgpu_operator.cluster import Cluster
from qgpu_operator.leadership import Leadership
from qgpu_operator.metrics.instruments import Instruments
from qgpu_operator.scheduler.bindings import CLAIM_SECONDS, AlreadyBinding, NoClaimsYet
from qgpu_operator.scheduler.decide import Choice, Decider, PodInfo
from qgpu_operator.scheduler.gangs import Gangs
from qgpu_operator.scheduler.requeue import Requeuer
from qgpu_operator.scheduler.volumes import VolumeWaits, assume_seconds

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self,
        cluster: Cluster,
        leadership: Leadership,
        requeuer: Requeuer,
        gangs: Gangs,
        volumes: VolumeWaits,
        instruments: Instruments,
    ) -> None:
        self._gangs, self._volumes = gangs, volumes
        self._cluster, self._leadership, self._requeuer = cluster, leadership, requeuer
        self._ledger, self._decider, self._decisions = cluster.ledger, Decider(cluster), instruments.decisions
        self.on_refusal: Callable[[Pod], None] = lambda pod: None
        self.must_yield: Callable[[Pod, list[str]], bool] = lambda pod, nodes: False

    async def filter(self, pod: Pod, offered: Sequence[str]) -> list[str] | Refusal:
        """Usually picks one node and assumes the pod there, since scores would be stale by bind time."""
        info = await self._start_cycle(pod)
        offered = tuple(offered)  # The fleet caches its mask for a tuple.
        with self._decisions.time():
            result = self._gangs.admit(pod, offered) or self._decider.among(info, offered)
            self._check_turn(info, result)
            if isinstance(result, Choice):
                self._assume(info, result)
                return [result.placement.node]
        if isinstance(result, Refusal):
            return self._refuse(info, result, offered)
        if info.request.containers:
            self._volumes.left_to_scheduler(pod, partial(self._assume_on, info))
        return result

    async def prioritize(self, pod: Pod, offered: Sequence[str]) -> dict[str, int]:
        return self._decider.scores(await self._parse(pod), offered)

    async def shortlist(self, pod: Pod, count: int) -> list[str]:
        """Lists a GPU pod's best nodes and assumes it on the first, which usually saves a second call."""
        info = await self._start_cycle(pod)
        if not info.request.containers or self._gangs.why_not_yet(pod):
            return []
        with self._decisions.time():
            nodes, choice = self._decider.shortlist(info, count)
            if choice:
                self._assume(info, choice)
        return nodes

    async def ranking(self, pod: Pod) -> dict[str, float]:
        """Scores every node where a GPU pod fits, and assumes nothing."""
        info = await self._start_cycle(pod)
        if not info.request.containers or self._gangs.why_not_yet(pod):
            return {}
        with self._decisions.time():
            return self._decider.ranking(info)

    async def reserve(self, pod: Pod, node: str) -> Refusal | None:
        """Serves the framework's Reserve step: assumes the pod on the node that kube-scheduler chose."""
        info = await self._start_cycle(pod)
        if refusal := self._decider.check_host(info, node):
            return refusal
        if not info.request.containers:
            _log("held", pod, node=node)
            return None
        result = self._decider.on_node(info, node)
        if isinstance(result, Refusal):
            return result
        self._assume(info, result)
        return None

    def unreserve(self, uid: str) -> None:
        self._ledger.release(uid, Stage.ASSUMED)

    async def _parse(self, pod: Pod) -> PodInfo:
        request = pod_request(pod)
        policy, _ = await self._cluster.policy_for(pod, request)
        return PodInfo(pod, request, policy)

    async def _start_cycle(self, pod: Pod) -> PodInfo:
        """Parses the pod, checks that this replica leads, and forgets the pod's previous attempt."""
        info, uid = await self._parse(pod), pod.metadata.uid
        await self._volumes.next_cycle(uid)
        await self._leadership.current_term()
        self._ledger.release(uid, Stage.ASSUMED)
        if self._ledger.entry(uid) is not None:
            raise AlreadyBinding
        self._requeuer.remove(uid)
        if awaits_claims(pod) and pod.age(self._cluster.now()).total_seconds() > CLAIM_SECONDS:
            raise NoClaimsYet  # kube-scheduler retries after an error by itself.
        tainted = self._cluster.reserved_nodes
        if tainted and not tolerates(pod.spec, RESERVED):  # It would be placed elsewhere meanwhile.
            for each in self._ledger.reservations(*owners(pod)):
                if each.node in tainted:
                    raise QGPUError(f"room on {each.node} is held for it; it is being given the toleration")
        return info

    def _check_turn(self, info: PodInfo, result: Choice | list[str] | Refusal) -> None:
        """Raises an error, after which kube-scheduler retries by itself, if another pod should go first."""
        if isinstance(result, Refusal) or not info.request.containers:
            return
        if isinstance(result, Choice):
            result = [] if result.reservation else [result.placement.node]
        if self.must_yield(info.pod, result):
            raise QGPUError("a pod of higher priority gets the first try at the free cards; trying again")

    def _assume_on(self, info: PodInfo, node: str) -> None:
        choice = self._decider.on_node(info, node)
        if self._leadership.term is not None and isinstance(choice, Choice):
            self._assume(info, choice)

    def _assume(self, info: PodInfo, choice: Choice) -> None:
        now, seconds = self._cluster.clock(), assume_seconds(info.pod.spec)
        assume(self._ledger, info.pod, choice.placement, now, choice.reservation, seconds)
        self._volumes.assumed(info.pod)
        _log("held", info.pod, node=choice.placement.node)  # The manual names this log message.

    def _refuse(self, info: PodInfo, refusal: Refusal, offered: Sequence[str]) -> Refusal:
        refusal = self._requeuer.debounce(info.pod.metadata.uid, refusal)
        request = self._decider.constrained(info).request
        self._requeuer.add(info.pod, request, self._cluster.placer.fleet.others(offered), refusal.reason)
        self.on_refusal(info.pod)
        _log("refused", info.pod, reason=str(refusal))
        return refusal


def _log(message: str, pod: Pod, **fields: str) -> None:
    log.info(message, extra={"pod": str(pod_ref(pod)), "uid": pod.metadata.uid, **fields})
