"""kube-scheduler's extender protocol."""

import logging
from typing import Any

import msgspec
from aiohttp import web

from qgpu.kube.objects import PodToSchedule
from qgpu.model.errors import InvalidInput, QGPUError
from qgpu.placement.ledger import PodRef
from qgpu.placement.refusal import Refusal
from qgpu.web import json_response, read_json
from qgpu_operator.binding import Binder
from qgpu_operator.scheduling import Scheduler

log = logging.getLogger(__name__)


class Candidates(msgspec.Struct, rename="pascal"):
    pod: PodToSchedule
    node_names: list[str]

    def __post_init__(self) -> None:
        metadata = self.pod.metadata
        if not (metadata.uid and metadata.namespace and metadata.name):
            raise ValueError("the pod needs a UID, a namespace and a name")


class Victims(msgspec.Struct, rename="pascal"):
    pod: PodToSchedule
    node_name_to_meta_victims: dict[str, Any]


class BindArguments(msgspec.Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    node: str
    pod_uid: str = msgspec.field(name="PodUID")


class Extender:
    def __init__(self, scheduler: Scheduler, binder: Binder) -> None:
        self._scheduler, self._binder = scheduler, binder
        self.routes = [
            web.post("/filter", self._filter),
            web.post("/prioritize", self._prioritize),
            web.post("/preempt", self._preempt),
            web.post("/bind", self._bind),
        ]

    async def _filter(self, request: web.Request) -> web.Response:
        asked = await read_json(request, Candidates)
        try:
            result = await self._scheduler.filter(asked.pod, asked.node_names)
        except InvalidInput as error:
            return _refuse(asked, f"invalid request: {error}")
        except QGPUError as error:
            return json_response({"Error": f"qGPU: {error}"})
        if isinstance(result, Refusal):
            return _refuse(asked, str(result))
        return json_response({"NodeNames": result})

    async def _prioritize(self, request: web.Request) -> web.Response:
        asked = await read_json(request, Candidates)
        try:
            scores = await self._scheduler.prioritize(asked.pod, asked.node_names)
        except QGPUError:
            scores = {}  # this verb has no way to report an error; bind will
        return json_response([{"Host": node, "Score": score} for node, score in scores.items()])

    async def _preempt(self, request: web.Request) -> web.Response:
        asked = await read_json(request, Victims)
        victims = asked.node_name_to_meta_victims
        try:
            nodes = self._scheduler.worth_preempting(asked.pod, list(victims))
        except InvalidInput:
            nodes = ()
        return json_response({"NodeNameToMetaVictims": {node: victims[node] for node in nodes}})

    async def _bind(self, request: web.Request) -> web.Response:
        asked = await read_json(request, BindArguments)
        pod = PodRef(asked.pod_uid, asked.pod_namespace, asked.pod_name)
        try:
            await self._binder.bind(pod, asked.node)
        except QGPUError as error:
            log.warning("bind refused", extra={"pod": str(pod), "node": asked.node, "error": str(error)})
            return json_response({"Error": f"qGPU: {error}"})
        return json_response({})


def _refuse(asked: Candidates, reason: str) -> web.Response:
    """One text for all nodes, which kube-scheduler folds into one line of the pod's condition.

    They are unresolvable, because kube-scheduler's own preemption cannot see cards.
    """
    failed = dict.fromkeys(asked.node_names, f"qGPU: {reason}")
    return json_response({"NodeNames": [], "FailedAndUnresolvableNodes": failed})
