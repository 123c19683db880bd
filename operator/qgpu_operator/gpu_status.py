"""Reconciles each GPU object's status from the ledger, and reports changes of health."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from qgpu.kube import paths
from qgpu.kube.api import Api, ApiError
from qgpu.kube.objects import GPU
from qgpu.model.cards import Amount
from qgpu.placement.ledger import Claim
from qgpu_operator.cluster import Cluster
from qgpu_operator.events import Events
from qgpu_operator.leadership import Leadership

log = logging.getLogger(__name__)

_OUR_FIELDS = ("allocated", "allocations", "summary")
_COALESCE_SECONDS = 0.25
_WRITERS = 4


def desired_status(gpu: GPU, holders: list[Claim]) -> dict[str, Any]:
    uuid = gpu.spec.uuid
    used = Amount.sum(claim.charges[uuid] for claim in holders)
    return {
        "allocated": {"core": used.core, "memoryMiB": used.memory_mib},
        "allocations": [
            {
                "namespace": claim.pod.namespace,
                "pod": claim.pod.name,
                "container": container,
                "core": grant.core,
                "memoryMiB": grant.memory_mib,
            }
            for claim in holders
            for container, grant in claim.grants_on(uuid)
        ],
        "summary": {
            "core": f"{used.core}/{gpu.spec.core}",
            "memory": f"{used.memory_mib}/{gpu.spec.memory_mib}",
            "pods": len(holders),
        },
    }


class GPUReconciler:
    def __init__(self, api: Api, cluster: Cluster, leadership: Leadership, events: Events) -> None:
        self._api, self._cluster, self._leadership, self._events = api, cluster, leadership, events
        self._stored: dict[str, dict[str, Any]] = {}
        """Our part of each object's status, as last seen or written.

        By UID, because kopf may report a deletion after the creation of its namesake.
        """
        self._reported_faults: dict[str, str] = {}
        self._dirty: set[str] = set()
        self._wake = asyncio.Event()

    def observe(self, uid: str, node: str, status: Mapping[str, Any]) -> None:
        self._stored[uid] = {key: status.get(key) for key in _OUR_FIELDS}
        self.nodes_changed([node])

    def forget(self, uid: str) -> None:
        self._stored.pop(uid, None)
        self._reported_faults.pop(uid, None)

    def nodes_changed(self, nodes: Iterable[str]) -> None:
        if self._leadership.term is not None:
            self._dirty.update(nodes)
            self._wake.set()

    def resync(self) -> None:
        self.nodes_changed(self._cluster.ledger.node_names())

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            nodes, self._dirty = self._dirty, set()
            succeeded = await asyncio.gather(*(self._work_through(nodes) for _ in range(_WRITERS)))
            await asyncio.sleep(_COALESCE_SECONDS if all(succeeded) else 2.0)

    async def _work_through(self, nodes: set[str]) -> bool:
        while nodes and self._leadership.term is not None:
            node = nodes.pop()
            try:
                for name in self._cluster.ledger.card_objects(node):
                    await self._reconcile(name)
            except ApiError as error:
                log.warning("could not write GPU status", extra={"node": node, "error": str(error)})
                self.nodes_changed([node, *nodes])
                return False
        return True

    async def _reconcile(self, name: str) -> None:
        gpu = self._cluster.gpus.objects.get(name)
        if gpu is None:
            return
        claims = self._cluster.ledger.bound_claims(gpu.spec.node_name)
        holders = [claim for claim in claims if gpu.spec.uuid in claim.charges]
        self._report_health(gpu, holders)
        uid, desired = gpu.metadata.uid, desired_status(gpu, holders)
        if self._stored.get(uid, desired) == desired:  # one not yet observed is done when it is
            return
        self._stored[uid] = desired  # before the write, so that news arriving during it wins
        try:
            await self._api.patch(f"{paths.named(paths.GPUS, name)}/status", {"status": desired})
        except ApiError as error:
            self._stored[uid] = {}
            if error.status != 404:
                raise

    def _report_health(self, gpu: GPU, holders: list[Claim]) -> None:
        uid, health = gpu.metadata.uid, gpu.health
        card = f"Card {gpu.spec.node_name}/{gpu.spec.index}"
        if health is None:
            return
        if health.status == "True":
            if self._reported_faults.pop(uid, None) is not None:
                self._events.on_card(gpu, "Normal", "GPURecovered", f"{card} is healthy again")
        elif self._reported_faults.get(uid) != health.reason:
            self._reported_faults[uid] = health.reason
            message = f"{card} is unhealthy: {health.message}"
            self._events.on_card(gpu, "Warning", "GPUUnhealthy", message)
            for claim in holders:
                self._events.on_pod(claim.pod, "Warning", "GPUUnhealthy", message)
