"""The operator's view of the cluster. Its informers keep the ledger up to date."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from qgpu.apis import objects
from qgpu.apis.gpu import GPUWithAllocations
from qgpu.apis.hold import Hold
from qgpu.apis.policy import SchedulingPolicy
from qgpu.cluster import reading
from qgpu.cluster.claims import is_held_back
from qgpu.cluster.node_fit import RESERVED
from qgpu.cluster.policies import applying, is_private, private_namespaces, resolve_policy
from qgpu.cluster.quotas import Quotas
from qgpu.gangs.members import gang_of, group_of
from qgpu.kube import paths
from qgpu.kube.client import Api
from qgpu.kube.informer import Informer
from qgpu.ledger.ledger import Ledger
from qgpu.model import names
from qgpu.model.errors import InvalidInput
from qgpu.model.gang import GangRef
from qgpu.model.pod_ref import PodRef
from qgpu.model.policy import Policy
from qgpu.model.request import PodRequest
from qgpu.placement.placer import Placer
from qgpu.placement.refusal import Refusal
from qgpu_operator.node_preferences import NodePreferences

T = TypeVar("T")
Handler = Callable[[T | None, T | None], None]
"""It is called with an object's old and new state. None means that the object does not exist."""

_TICK_SECONDS = 0.1
FRESH_SECONDS = 10.0
"""How long kube-scheduler's verdict on a pod is trusted, given the pods that have been bound since."""


def _utc_now() -> datetime:
    return datetime.now(UTC)


class Cluster:
    def __init__(
        self, api: Api, clock: Callable[[], float] = time.monotonic, now: Callable[[], datetime] = _utc_now
    ) -> None:
        self._api = api
        self.clock = clock
        """Gives seconds on a monotonic scale. All that schedules or expires reads the time from it."""
        self.now = now
        """Gives the date and time, for comparing with the timestamps of stored objects."""
        self.ledger = Ledger()
        self.placer = Placer(self.ledger)
        self.quotas = Quotas(self.ledger)
        self._changed, self._freed = self.ledger.subscribe(), self.ledger.subscribe_to_freed()
        self.listeners: list[Callable[[set[str]], None]] = []
        """Each is told which nodes have changed, a few times a second at most."""
        self.freed_listeners: list[Callable[[set[str]], None]] = []
        """Each is told, as often, on which nodes capacity may have become free."""
        self.unbound: dict[str, objects.Pod] = {}
        """The pods that wait for qGPU's scheduler, by UID."""
        self.waiting_since: dict[str, float] = {}
        """When each of those pods was first seen without a scheduling gate, in that order."""
        self.groups: dict[GangRef, dict[str, objects.Pod]] = {}
        """The pods that name each gang or PodGroup, by UID."""
        self.on_member_waits: Callable[[GangRef], None] = lambda ref: None
        self.why_gang_waits: Callable[[objects.Pod], Refusal | None] = lambda pod: None
        self.moved: dict[str, objects.Pod] = {}
        """The pods that are being moved, by the key of their replacement's reservation."""
        self.reserved_nodes: set[str] = set()
        """The nodes that have qGPU's taint."""
        self._recently_bound: deque[tuple[float, objects.Pod]] = deque()
        self._with_anti_affinity: dict[str, objects.Pod] = {}
        self.pods_with_anti_affinity = self._with_anti_affinity.values()
        self.pod_handlers: list[Handler[objects.Pod]] = []
        self.gpu_handlers: list[Handler[GPUWithAllocations]] = []
        self.node_handlers: list[Handler[objects.Node]] = []
        self.on_hold_changed: Handler[Hold] = lambda old, new: None
        self.rule_listeners: list[Callable[[str], None]] = []
        """Each is told the namespace whose policies may have changed, or "" for all of them."""
        self.pods = Informer(api, paths.PODS, objects.Pod, self._pod_changed)
        self.gpus = Informer(api, paths.GPUS, GPUWithAllocations, self._gpu_changed)
        self._nodes = Informer(api, paths.NODES, objects.Node, self._node_changed)
        self.policies = Informer(api, paths.POLICIES, SchedulingPolicy, self._policy_changed)
        self._namespaces = Informer(api, paths.NAMESPACES, objects.Object, self._namespace_changed)
        self._quotas = Informer(api, paths.QUOTAS, objects.ResourceQuota, self.quotas.record)
        self._budgets = Informer(api, paths.BUDGETS, objects.DisruptionBudget)
        self.holds = Informer(api, paths.HOLDS, Hold, lambda old, new: self.on_hold_changed(old, new))
        self.pod_objects, self.node_objects = self.pods.objects, self._nodes.objects
        self.namespace_objects, self.budget_objects = self._namespaces.objects, self._budgets.objects
        self.policy_objects = self.policies.objects
        self.preferences = NodePreferences(self.node_objects)
        self._informers: list[Informer[Any]] = [
            self.pods,
            self.gpus,
            self._nodes,
            self.policies,
            self._namespaces,
            self._quotas,
            self._budgets,
            self.holds,
        ]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for informer in self._informers:
                group.create_task(informer.run())
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                self.ledger.expire(now := self.clock())
                while self._recently_bound and self._recently_bound[0][0] < now - 3 * FRESH_SECONDS:
                    self._recently_bound.popleft()
                for news, listeners in ((self._changed, self.listeners), (self._freed, self.freed_listeners)):
                    if changed := set(news):
                        news.clear()
                        for listener in listeners:
                            listener(changed)

    async def synced(self) -> None:
        for informer in self._informers:
            await informer.synced.wait()
        # The first list is in the order of names.
        by_age = sorted(
            self.waiting_since, key=lambda uid: self.unbound[uid].metadata.creation_timestamp or ""
        )
        self.waiting_since = dict.fromkeys(by_age, self.clock())
        # Every replica keeps the placer up to date, so that a new leader's first decision is not slow.
        self.placer.catch_up()
        self.listeners.append(lambda _: self.placer.catch_up())

    async def policy_for(self, pod: objects.Pod, request: PodRequest) -> tuple[Policy, str]:
        """The pod's policy, and where it comes from."""
        namespace = self._namespaces.objects.get(pod.metadata.namespace)
        # The namespace may have been created just before the pod, and not be in the cache yet.
        if namespace is None:
            namespace = await self._api.get(
                paths.named(paths.NAMESPACES, pod.metadata.namespace), objects.Object
            )
            self._namespace_changed(None, namespace)
        annotations = pod.metadata.annotations if request.containers else {}
        return resolve_policy(annotations, self.policies.objects, namespace.metadata.labels)

    def policies_of(self, pod: objects.Pod) -> list[SchedulingPolicy]:
        namespace = self._namespaces.objects.get(pod.metadata.namespace)
        return applying(self.policies.objects, namespace.metadata.labels) if namespace else []

    def any_policy_moves(self) -> bool:
        settings = (policy.spec.defragmentation for policy in self.policies.objects.values())
        return any(each and each.automatic for each in settings)

    def pod(self, ref: PodRef) -> objects.Pod | None:
        pod = self.pods.objects.get(str(ref))
        return pod if pod is not None and pod.metadata.uid == ref.uid else None

    def bound_since(self, moment: float) -> list[objects.Pod]:
        """It reaches back only a little further than a verdict is trusted."""
        return [pod for seen_at, pod in self._recently_bound if seen_at >= moment]

    def _policy_changed(self, old: SchedulingPolicy | None, new: SchedulingPolicy | None) -> None:
        if not (old and new and old.spec == new.spec):
            self.ledger.set_private(private_namespaces(self.policy_objects, self.namespace_objects.values()))
            for listener in self.rule_listeners:
                listener("")

    def _namespace_changed(self, old: objects.Object | None, new: objects.Object | None) -> None:
        name, private = (new or old or objects.Object()).metadata.name, self.ledger.private_namespaces
        if bool(new and is_private(self.policy_objects, new.metadata.labels)) != (name in private):
            self.ledger.set_private(private ^ {name})
        if old and new and old.metadata.labels != new.metadata.labels:
            for listener in self.rule_listeners:
                listener(name)

    def _gpu_changed(self, old: GPUWithAllocations | None, new: GPUWithAllocations | None) -> None:
        if not (old and new and (old.spec, old.health) == (new.spec, new.health)):
            reading.record_gpu(self.ledger, old, new)
        for handler in self.gpu_handlers:
            handler(old, new)

    def _node_changed(self, old: objects.Node | None, new: objects.Node | None) -> None:
        reading.record_node(self.ledger, old, new)
        if old is not None:
            self.reserved_nodes.discard(old.metadata.name)
        if new is not None and RESERVED in new.spec.taints:
            self.reserved_nodes.add(new.metadata.name)
        self.preferences.node_changed(old, new)
        for handler in self.node_handlers:
            handler(old, new)

    def _pod_changed(self, old: objects.Pod | None, new: objects.Pod | None) -> None:
        reading.record_pod(self.ledger, old, new, self.clock())
        self._index_by_group(old, new)
        for handler in self.pod_handlers:
            handler(old, new)
        if new is not None and _is_unbound(new) and not is_held_back(new):
            self.waiting_since.setdefault(new.metadata.uid, self.clock())
        elif old is not None:
            self.waiting_since.pop(old.metadata.uid, None)
        if old is not None:
            self.unbound.pop(old.metadata.uid, None)
            self._with_anti_affinity.pop(old.metadata.uid, None)
        if new is not None and new.spec.affinity.pod_anti_affinity.required:
            self._with_anti_affinity[new.metadata.uid] = new
        if new is not None and _is_unbound(new):
            self.unbound[new.metadata.uid] = new
        if new and new.spec.node_name and not (old and old.spec.node_name) and self.pods.synced.is_set():
            self._recently_bound.append((self.clock(), new))
        # The first list counts too, which is how the mix of requests is learnt again after a restart.
        if old is None and new is not None:
            with contextlib.suppress(InvalidInput):
                self.placer.demand.observe(reading.pod_request(new))

    def _index_by_group(self, old: objects.Pod | None, new: objects.Pod | None) -> None:
        if old is not None and (ref := group_of(old)):
            del self.groups[ref][old.metadata.uid]
            if not self.groups[ref]:
                del self.groups[ref]
        if new is not None and (ref := group_of(new)):
            self.groups.setdefault(ref, {})[new.metadata.uid] = new
            is_news = old is None or old.spec != new.spec or group_of(old) != ref
            if is_news and _is_unbound(new) and gang_of(new):
                self.on_member_waits(ref)


def _is_unbound(pod: objects.Pod) -> bool:
    is_settled = pod.spec.node_name or not pod.is_active or pod.metadata.unreadable
    return pod.spec.scheduler_name in names.SCHEDULERS and not is_settled
