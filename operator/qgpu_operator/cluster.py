"""The operator's picture of the cluster: watches in, the ledger out."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from qgpu.kube import objects, paths, reading
from qgpu.kube.api import Api
from qgpu.kube.policies import policy_layers
from qgpu.kube.watch import Mirror
from qgpu.model import names
from qgpu.model.errors import InvalidInput
from qgpu.model.policy import Policy, annotation_layer, resolve
from qgpu.model.request import PodRequest
from qgpu.placement.ledger import Ledger
from qgpu.placement.placer import Placer

_TICK_SECONDS = 0.1


class Cluster:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.ledger = Ledger()
        self.placer = Placer(self.ledger)
        self._changed = self.ledger.subscribe()
        self.listeners: list[Callable[[set[str]], None]] = []
        """Each is told which nodes have changed, a few times a second at most."""
        self.soft_taints: dict[str, list[objects.Taint]] = {}
        """Of each node that has any PreferNoSchedule taints."""
        self.pods = Mirror(api, paths.PODS, objects.Pod, self._pod_changed)
        self.gpus = Mirror(api, paths.GPUS, objects.GPU, partial(reading.record_gpu, self.ledger))
        self._nodes = Mirror(api, paths.NODES, objects.Node, self._node_changed)
        self.policies = Mirror(api, paths.POLICIES, objects.SchedulingPolicy)
        self._namespaces = Mirror(api, paths.NAMESPACES, objects.Object)
        self._quotas = Mirror(api, paths.QUOTAS, objects.ResourceQuota)
        self._mirrors: list[Mirror[Any]] = [
            self.pods,
            self.gpus,
            self._nodes,
            self.policies,
            self._namespaces,
            self._quotas,
        ]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for mirror in self._mirrors:
                group.create_task(mirror.run())
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                self.ledger.expire(time.monotonic())
                if changed := set(self._changed):
                    self._changed.clear()
                    for listener in self.listeners:
                        listener(changed)

    async def synced(self) -> None:
        for mirror in self._mirrors:
            await mirror.synced.wait()

    async def policy_for(self, pod: objects.Pod, request: PodRequest) -> tuple[Policy, str]:
        """The pod's policy, and where it comes from."""
        namespace = self._namespaces.objects.get(pod.metadata.namespace)
        if namespace is None:  # created together with the pod
            namespace = await self._api.get(
                paths.named(paths.NAMESPACES, pod.metadata.namespace), objects.Object
            )
        layers = policy_layers(self.policies.objects, namespace.metadata.labels)
        return resolve([annotation_layer(pod.metadata.annotations if request.containers else {}), *layers])

    def has_memory_quota(self, namespace: str) -> bool:
        return any(
            quota.metadata.namespace == namespace and f"requests.{names.MEMORY}" in quota.spec.hard
            for quota in self._quotas.objects.values()
        )

    def _node_changed(self, old: objects.Node | None, new: objects.Node | None) -> None:
        reading.record_node(self.ledger, old, new)
        if old is not None:
            self.soft_taints.pop(old.metadata.name, None)
        if new is not None and (soft := [t for t in new.spec.taints if t.effect == "PreferNoSchedule"]):
            self.soft_taints[new.metadata.name] = soft

    def _pod_changed(self, old: objects.Pod | None, new: objects.Pod | None) -> None:
        reading.record_pod(self.ledger, old, new, time.monotonic())
        if old is None and new is not None:  # the first list too, which is how a restart relearns the mix
            with contextlib.suppress(InvalidInput):
                self.placer.demand.observe(reading.request_with_selector(new))
