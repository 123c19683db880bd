"""Wires the operator's parts together, and starts them in order."""

import asyncio
import logging

from aiohttp import web

from qgpu.kube.api import Api
from qgpu.service import running
from qgpu.web import serving
from qgpu_operator.admission.certificate import CertificateKeeper
from qgpu_operator.admission.webhooks import Webhooks
from qgpu_operator.binding import Binder
from qgpu_operator.cluster import Cluster
from qgpu_operator.events import Events
from qgpu_operator.extender import Extender
from qgpu_operator.gpu_status import GPUReconciler
from qgpu_operator.leadership import Leadership
from qgpu_operator.policy_status import PolicyReconciler
from qgpu_operator.scheduling import Scheduler
from qgpu_operator.settings import Settings
from qgpu_operator.waiting import WaitingRoom

log = logging.getLogger(__name__)


class Runtime:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._settings = settings
        self._cluster = cluster = Cluster(api)
        self._events = Events(api)
        self._certificate = CertificateKeeper(api, settings)
        self.leadership = leadership = Leadership(api, cluster, settings.namespace, settings.hostname)
        self.gpus = GPUReconciler(api, cluster, leadership, self._events)
        self.policies = PolicyReconciler(api, cluster, leadership, settings.default_policy)
        self._waiting = WaitingRoom(api, cluster.ledger, leadership)
        self._binder = Binder(api, cluster, leadership, self._events)
        cluster.listeners += [self.gpus.nodes_changed, self._waiting.nodes_changed]
        leadership.listeners += [self.gpus.resync, self.policies.wake]

    async def run(self) -> None:
        """No port opens before the ledger has synced, and the readiness probe's opens last."""
        settings, cluster = self._settings, self._cluster
        extender = Extender(Scheduler(cluster, self.leadership, self._waiting), self._binder)
        webhooks = Webhooks(settings.rules, cluster.has_memory_quota)
        probes = [web.get("/readyz", self._ready), web.get("/leader", self._leader)]
        workers = (self.leadership, self.gpus, self.policies, self._waiting, self._binder, self._events)
        async with running(cluster.run(), self._certificate.run()):
            await cluster.synced()
            await self._certificate.loaded.wait()
            async with (
                running(*(worker.run() for worker in workers)),
                serving(extender.routes, "127.0.0.1", settings.extender_port),
                serving(webhooks.routes, settings.address, settings.webhook_port, self._certificate.tls),
                serving(probes, settings.address, settings.readiness_port),
            ):
                log.info(
                    "ready", extra={"gpus": len(cluster.gpus.objects), "pods": len(cluster.pods.objects)}
                )
                await asyncio.Future()

    async def _ready(self, _: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def _leader(self, _: web.Request) -> web.Response:
        """The Lease holder that this replica binds for."""
        if self.leadership.term is None:
            raise web.HTTPServiceUnavailable(text="not leading")
        return web.Response(text=self.leadership.term.holder)
