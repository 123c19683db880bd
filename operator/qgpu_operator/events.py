"""Posts Kubernetes events, off the scheduling path. They are a courtesy: none is retried."""

import asyncio
import logging
from typing import Any, Literal

from qgpu.kube import paths
from qgpu.kube.api import Api, ApiError, timestamp
from qgpu.kube.objects import GPU
from qgpu.placement.ledger import PodRef

log = logging.getLogger(__name__)

Severity = Literal["Normal", "Warning"]
_SENDERS = 2
_MAX_QUEUED = 10_000
_MAX_MESSAGE_LENGTH = 1024


class Events:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._queue: asyncio.Queue[dict[str, Any]] = asyncio.Queue(_MAX_QUEUED)

    def on_pod(self, pod: PodRef, severity: Severity, reason: str, message: str) -> None:
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace}
        self._post({**subject, "name": pod.name, "uid": pod.uid}, severity, reason, message)

    def on_card(self, gpu: GPU, severity: Severity, reason: str, message: str) -> None:
        subject = {"apiVersion": paths.API_VERSION, "kind": "GPU"}
        self._post({**subject, "name": gpu.metadata.name, "uid": gpu.metadata.uid}, severity, reason, message)

    def _post(self, subject: dict[str, str], severity: Severity, reason: str, message: str) -> None:
        if self._queue.full():
            log.warning("event dropped: the queue is full", extra={"reason": reason})
            return
        now = timestamp()
        self._queue.put_nowait(
            {
                "metadata": {"generateName": "qgpu-", "namespace": subject.get("namespace", "default")},
                "involvedObject": subject,
                "type": severity,
                "reason": reason,
                "message": message[:_MAX_MESSAGE_LENGTH],
                "source": {"component": "qgpu"},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    async def run(self) -> None:
        await asyncio.gather(*(self._send() for _ in range(_SENDERS)))

    async def _send(self) -> None:
        while True:
            event = await self._queue.get()
            try:
                await self._api.create(paths.namespaced(event["metadata"]["namespace"], "events"), event)
            except ApiError as error:
                log.warning("event dropped", extra={"reason": event["reason"], "error": str(error)})
