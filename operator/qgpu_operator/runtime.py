"""Wires the operator's parts together, and starts them in order."""

import asyncio
import gc
import logging

from aiohttp import web

from qgpu.kube.client import Api
from qgpu.service import running
from qgpu.web import json_response, serving
from qgpu_operator.cluster import Cluster
from qgpu_operator.controllers.deletion_costs import DeletionCosts
from qgpu_operator.controllers.driver_upgrades import DriverUpgrades
from qgpu_operator.controllers.emulated_version import OwnPod
from qgpu_operator.controllers.failed_cards import FailedCards
from qgpu_operator.controllers.gangs import GangController
from qgpu_operator.controllers.gpu_status import GPUReconciler
from qgpu_operator.controllers.holds import HoldController
from qgpu_operator.controllers.long_waits import LongWaits
from qgpu_operator.controllers.model_labels import ModelLabels
from qgpu_operator.controllers.policy_status import PolicyReconciler
from qgpu_operator.controllers.preemption import Preemptor
from qgpu_operator.events import Events
from qgpu_operator.leadership import Leadership
from qgpu_operator.metrics.instruments import Instruments
from qgpu_operator.metrics.server import Metrics
from qgpu_operator.scheduler.bind import Binder
from qgpu_operator.scheduler.extender import Extender
from qgpu_operator.scheduler.extender_tls import extender_tls
from qgpu_operator.scheduler.framework import Framework
from qgpu_operator.scheduler.gangs import Gangs
from qgpu_operator.scheduler.parking import Parking, most_parked
from qgpu_operator.scheduler.quota_waits import QuotaWaits
from qgpu_operator.scheduler.requeue import Requeuer
from qgpu_operator.scheduler.scheduler import Scheduler
from qgpu_operator.scheduler.volumes import VolumeWaits
from qgpu_operator.settings import Settings
from qgpu_operator.webhooks.certificate import CertificateKeeper
from qgpu_operator.webhooks.claims import claim_routes
from qgpu_operator.webhooks.pod_groups import PodGroupWebhook
from qgpu_operator.webhooks.server import Webhooks
from qgpu_operator.write_throttle import WriteThrottle

log = logging.getLogger(__name__)


class Runtime:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._cluster = cluster = Cluster(api)
        self._events = Events(api, WriteThrottle(cluster.clock))
        self._instruments = instruments = Instruments()
        self._pod = OwnPod(api, settings.namespace, settings.pod, settings.hostname)
        self._certificate = CertificateKeeper(api, settings)
        self.leadership = leadership = Leadership(api, cluster, settings.namespace, settings.hostname)
        self.gpus = GPUReconciler(api, cluster, leadership, self._events, instruments)
        self.policies = PolicyReconciler(api, cluster, leadership, settings.default_policy)
        self._requeuer = Requeuer(cluster.ledger, cluster.clock, QuotaWaits(cluster).freed)
        self._binder = Binder(api, cluster, leadership, self._events, instruments)
        self._holds = holds = HoldController(api, cluster, leadership, self._events, instruments)
        self._preemptor = Preemptor(api, cluster, leadership, self._requeuer, holds, self._events)
        self._parking = parking = Parking(cluster, self._requeuer, self._preemptor.has_victims, most_parked())
        self._binder.on_refusal = holds.arrivals.binding_refused
        self._volumes = VolumeWaits(api, cluster)
        self._gangs = Gangs(cluster)
        self._gang_controller = gang_controller = GangController(api, cluster, leadership, self._gangs)
        self._long_waits = LongWaits(api, cluster, leadership, self._requeuer, self._gangs, self._events)
        self._upgrades = DriverUpgrades(
            api, cluster, leadership, self._events, instruments, settings.evict_for_driver_upgrades
        )
        self._failed_cards = FailedCards(api, cluster, leadership, self._events, instruments)
        self._labels = ModelLabels(api, cluster, leadership, self._events.throttle)
        self._costs = DeletionCosts(api, cluster, leadership, self._events.throttle)
        cluster.node_handlers += [
            self._upgrades.node_changed,
            self._labels.node_changed,
            parking.node_changed,
        ]
        cluster.pod_handlers += [parking.pod_changed]
        cluster.on_hold_changed = holds.changed
        cluster.gpu_handlers += [self.gpus.changed, self._labels.gpu_changed, self._failed_cards.gpu_changed]
        cluster.listeners += [self.gpus.nodes_changed, self._costs.nodes_changed]
        cluster.freed_listeners += [self._requeuer.nodes_changed, gang_controller.wake]
        cluster.rule_listeners += [self._requeuer.rules_changed, self._costs.rules_changed]
        cluster.on_member_waits = gang_controller.member_waits
        cluster.why_gang_waits = self._gangs.why_not_yet
        leadership.preparations += [gang_controller.prepare]
        leadership.listeners += [
            self.gpus.resync,
            self.policies.wake,
            self._costs.resume,
            holds.resume,
            self._long_waits.resume,
            gang_controller.resume,
        ]
        leadership.end_listeners += [
            holds.give_up,
            gang_controller.give_up,
            self._long_waits.give_up,
            parking.release_all,
        ]

    async def run(self) -> None:
        """Only the liveness port opens before the ledger has synced, and the readiness port opens last."""
        settings, cluster = self._settings, self._cluster
        scheduler = Scheduler(
            cluster, self.leadership, self._requeuer, self._gangs, self._volumes, self._instruments
        )
        scheduler.on_refusal = self._preemptor.refused
        scheduler.must_yield = self._parking.must_yield
        verbs = (
            Extender(scheduler, self._binder, self._parking, self._preemptor.victims_proposed).routes
            + Framework(scheduler).routes
        )
        webhooks = Webhooks(
            settings.rules,
            cluster.gpus.objects,
            cluster.node_objects,
            cluster.quotas,
            self._api if settings.dra else None,
        )
        admission = webhooks.routes + PodGroupWebhook(self._api, cluster.groups, webhooks).routes
        admission += claim_routes(self._api, cluster.pod)
        probes = [web.get("/readyz", self._ready), web.get("/leader", self._leader)]
        probes += Metrics(self._instruments, cluster, self.leadership, self._requeuer.demand).routes
        workers = (
            self.leadership,
            self.gpus,
            self.policies,
            self._binder,
            self._events,
            self._holds,
            self._preemptor,
            self._volumes,
            self._gang_controller,
            self._long_waits,
            self._upgrades,
            self._labels,
            self._failed_cards,
            self._costs,
        )
        tls = extender_tls(settings.extender_tls_dir) if settings.extender_tls_dir else None
        async with (
            # kopf's own endpoint listens on one IP family only.
            serving([web.get("/healthz", self._alive)], settings.address, settings.liveness_port),
            running(cluster.run(), self._certificate.run(), self._pod.run()),
        ):
            await cluster.synced()
            await self._certificate.loaded.wait()
            await self._pod.annotated.wait()
            # A full collection would walk the whole ledger, and stop scheduling for as long.
            gc.collect()
            gc.freeze()
            gc.set_threshold(20_000, 10, 10)
            async with (
                running(
                    *(worker.run() for worker in workers), self._requeuer.run(self._api, self.leadership)
                ),
                serving(verbs, "127.0.0.1", settings.extender_port, tls),
                running(self._parking.run()),  # It ends first, so that the server has no call to wait for.
                serving(admission, settings.address, settings.webhook_port, self._certificate.tls),
                serving(probes, settings.address, settings.readiness_port),
            ):
                log.info(
                    "ready", extra={"gpus": len(cluster.gpus.objects), "pods": len(cluster.pods.objects)}
                )
                await asyncio.Future()

    async def _alive(self, _: web.Request) -> web.Response:
        return json_response({"leading": self.leadership.term is not None})

    async def _ready(self, _: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def _leader(self, _: web.Request) -> web.Response:
        """The Lease holder that this replica binds for."""
        if self.leadership.term is None:
            raise web.HTTPServiceUnavailable(text="not leading")
        return web.Response(text=self.leadership.term.holder)
