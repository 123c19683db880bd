"""Keeps this node's GPU objects true to its cards."""

import hashlib
from collections.abc import Callable
from typing import Any

import msgspec

from qgpu.apis.gpu import GPU
from qgpu.apis.objects import Node
from qgpu.kube import paths
from qgpu.kube.client import Api, ApiError, timestamp
from qgpu.kube.informer import Informer
from qgpu.model import names
from qgpu.model.errors import QGPUError
from qgpu_deviceplugin.hardware.host_state import CardRecord
from qgpu_deviceplugin.hardware.interface import Device
from qgpu_deviceplugin.hardware.inventory import Inventory
from qgpu_deviceplugin.object_names import shortened

_WITHOUT_MANAGED_FIELDS: dict[str, Any] = {"metadata": {"managedFields": [{}]}}
"""They are half of a GPU object, and slow each write of its status. Once cleared, they stay away."""


def object_names(node: str, uuid: str) -> tuple[str, str]:
    """Gives the usual name, and another for when a card whose UUID starts alike has taken it."""
    start, digest = uuid.lower().removeprefix("gpu-"), hashlib.sha256(uuid.encode()).hexdigest()
    return f"{shortened(node, 244)}-{start[:8]}", f"{shortened(node, 244)}-{digest[:8]}"


class GPUObjects:
    def __init__(
        self, api: Api, node: str, inventory: Inventory, simulated: bool, on_change: Callable[[], None]
    ) -> None:
        self._api, self._node, self._inventory, self._on_change = api, node, inventory, on_change
        self._labels = {names.NODE_LABEL: shortened(node, 63)}
        selector = f"{names.NODE_LABEL}={self._labels[names.NODE_LABEL]}"
        if simulated:
            self._labels[names.SIMULATED_LABEL] = "true"
        self.informer = Informer(api, paths.GPUS, GPU, self._changed, labelSelector=selector)

    def _changed(self, _: GPU | None, gpu: GPU | None) -> None:
        """An object is the truth about its cordon; the host remembers it for when the object is gone."""
        if gpu is not None and gpu.metadata.name in object_names(self._node, gpu.spec.uuid):
            spec = gpu.spec
            record = CardRecord(spec.index, spec.model, spec.memory_mib, fatal_xids=gpu.status.fatal_xids)
            self._inventory.remember(spec.uuid, record)
            self._inventory.set_cordoned(spec.uuid, spec.unschedulable)
        self._on_change()

    async def reconcile(self, node: Node, cards: list[Device]) -> None:
        wanted = set()
        for card in cards:
            stored = self._find(card) or await self._create(card, node)
            wanted.add(stored.metadata.name)
            await self._repair(stored, card, node)
        for name, stored in list(self.informer.objects.items()):
            if name not in wanted and stored.spec.node_name == self._node:
                await self._api.delete(paths.named(paths.GPUS, name))

    def _find(self, card: Device) -> GPU | None:
        found = (self.informer.objects.get(name) for name in object_names(self._node, card.uuid))
        return next((gpu for gpu in found if gpu is not None and gpu.spec.uuid == card.uuid), None)

    def _body(self, card: Device, node: Node) -> dict[str, Any]:
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": node.metadata.uid}
        return {
            "metadata": {"labels": self._labels, "ownerReferences": [owner]},
            "spec": {
                "nodeName": self._node,
                "index": card.index,
                "uuid": card.uuid,
                "model": card.model,
                "memoryMiB": card.memory_mib,
                "core": card.core,
                # Every key is spelt out, so that a merge patch also removes what was added by hand.
                "topology": {"numaNode": card.topology.numa_node, "links": card.topology.links},
            },
        }

    async def _create(self, card: Device, node: Node) -> GPU:
        body = {"apiVersion": paths.API_VERSION, "kind": "GPU", **self._body(card, node)}
        body["spec"]["unschedulable"] = self._inventory.is_cordoned(card.uuid)
        for name in object_names(self._node, card.uuid):
            body["metadata"]["name"] = name
            try:
                await self._api.create(paths.GPUS, body)
                created = await self._api.patch(paths.named(paths.GPUS, name), _WITHOUT_MANAGED_FIELDS)
                return msgspec.json.decode(created, type=GPU)
            except ApiError as error:
                if error.status != 409:
                    raise
            # It is this card's own object if our watch lags, or if the object has lost its label.
            stored = await self._api.get(paths.named(paths.GPUS, name), GPU)
            if stored.spec.uuid == card.uuid:
                return stored
        raise QGPUError(f"other cards have both names for {card.uuid}; run: kubectl delete gpu {name}")

    async def _repair(self, stored: GPU, card: Device, node: Node) -> None:
        path, spec, metadata = paths.named(paths.GPUS, stored.metadata.name), stored.spec, stored.metadata
        commands = {
            names.CLEAR_XID: self._inventory.clear_xid,
            names.ACKNOWLEDGE_LOSS: self._inventory.acknowledge_loss,
        }
        if given := commands.keys() & metadata.annotations.keys():
            # The precondition makes one annotation clear one fault, however stale our copy is.
            cleared = {"resourceVersion": metadata.resource_version, "annotations": dict.fromkeys(given)}
            await self._api.patch(path, {"metadata": cleared})
            for annotation in given:
                commands[annotation](card.uuid)
            self._on_change()
        facts = (card.index, card.model, card.memory_mib, card.core, card.topology)
        if (
            metadata.unreadable
            or (spec.index, spec.model, spec.memory_mib, spec.core, spec.topology) != facts
            or not self._labels.items() <= metadata.labels.items()
            or [owner.uid for owner in metadata.owner_references] != [node.metadata.uid]
        ):
            await self._api.patch(path, self._body(card, node))
        await self._report_health(path, stored, card)

    async def _report_health(self, path: str, stored: GPU, card: Device) -> None:
        status, reason, message = "True", "Healthy", "The card answers and reports no fault."
        if card.fault is not None:
            status, reason, message = "False", card.fault.reason, card.fault.message
        last = stored.health
        unchanged = last is not None and (last.status, last.reason, last.message) == (status, reason, message)
        if not unchanged or stored.status.fatal_xids != card.fatal_xids:
            since = last.last_transition_time if last is not None and last.status == status else timestamp()
            condition = {"type": names.HEALTHY, "status": status, "reason": reason, "message": message}
            conditions = [{**condition, "lastTransitionTime": since or timestamp()}]
            health = {"conditions": conditions, "fatalXids": msgspec.to_builtins(card.fatal_xids)}
            await self._api.patch(f"{path}/status", {"status": health})
