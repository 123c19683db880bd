"""kube-scheduler's extender protocol."""

import logging
from collections.abc import Callable, Mapping, Sequence

import msgspec
from aiohttp import web

from qgpu.apis.objects import Pod
from qgpu.model.errors import InvalidInput, QGPUError
from qgpu.model.pod_ref import PodRef
from qgpu.placement.refusal import Refusal, without_percent_signs
from qgpu.web import json_response, read_json
from qgpu_operator.scheduler.bind import Binder
from qgpu_operator.scheduler.parking import PARKING_NODE, Parking
from qgpu_operator.scheduler.scheduler import Scheduler

log = logging.getLogger(__name__)

_MOST_NODES_TOLD = 100
"""Past these, only the first node is named. Each name costs kube-scheduler time at every retry."""


class PodArguments(msgspec.Struct, rename="pascal"):
    pod: Pod

    def __post_init__(self) -> None:
        metadata = self.pod.metadata
        if not (metadata.uid and metadata.namespace and metadata.name):
            raise ValueError("the pod needs a UID, a namespace and a name")


class Candidates(PodArguments):
    node_names: list[str]


class MetaPod(msgspec.Struct):
    uid: str = msgspec.field(name="UID")


class MetaVictims(msgspec.Struct, rename="pascal"):
    pods: list[MetaPod] | None = None


class Victims(msgspec.Struct, rename="pascal"):
    pod: Pod
    node_name_to_meta_victims: dict[str, MetaVictims]


class BindArguments(msgspec.Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    node: str
    pod_uid: str = msgspec.field(name="PodUID")


VictimListener = Callable[[Pod, Mapping[str, Sequence[str]]], None]
"""It is told, for each node, the UIDs of the pods that kube-scheduler would preempt for the pod."""


class Extender:
    def __init__(
        self, scheduler: Scheduler, binder: Binder, parking: Parking, on_victims: VictimListener
    ) -> None:
        self._scheduler, self._binder, self._parking, self._on_victims = (
            scheduler,
            binder,
            parking,
            on_victims,
        )
        self.routes = [
            web.post("/filter", self._filter),
            web.post("/prioritize", self._prioritize),
            web.post("/preempt", self._preempt),
            web.post("/bind", self._bind),
        ]

    async def _filter(self, request: web.Request) -> web.Response:
        asked = await read_json(request, Candidates)
        self._parking.cycle_begins(asked.pod.metadata.uid)
        try:
            result = await self._scheduler.filter(asked.pod, asked.node_names)
        except InvalidInput as error:
            return _refuse(asked, without_percent_signs(f"invalid request: {error}"))
        except QGPUError as error:
            return json_response({"Error": without_percent_signs(f"qGPU: {error}")})
        if not isinstance(result, Refusal):
            return json_response({"NodeNames": result})
        if self._parking.park(asked.pod, result, asked.node_names):
            return json_response({"Nodes": {"items": [{"metadata": {"name": PARKING_NODE}}]}})
        return _refuse(asked, str(result))

    async def _prioritize(self, request: web.Request) -> web.Response:
        asked = await read_json(request, Candidates)
        try:
            scores = await self._scheduler.prioritize(asked.pod, asked.node_names)
        except QGPUError:
            scores = {}  # This verb has no way to report an error, so bind will report it.
        return json_response([{"Host": node, "Score": score} for node, score in scores.items()])

    async def _preempt(self, request: web.Request) -> web.Response:
        """Returns no node, because kube-scheduler would delete its victims unchecked. qGPU evicts them."""
        asked = await read_json(request, Victims)
        nodes = asked.node_name_to_meta_victims
        self._on_victims(
            asked.pod, {node: [pod.uid for pod in each.pods or ()] for node, each in nodes.items()}
        )
        return json_response({"NodeNameToMetaVictims": {}})

    async def _bind(self, request: web.Request) -> web.Response:
        asked = await read_json(request, BindArguments)
        if asked.node == PARKING_NODE:
            message = await self._parking.stay(asked.pod_uid)
            return json_response({"Error": without_percent_signs(f"qGPU: {message}")})
        pod = PodRef(asked.pod_uid, asked.pod_namespace, asked.pod_name)
        try:
            await self._binder.bind(pod, asked.node)
        except QGPUError as error:
            log.warning("bind refused", extra={"pod": str(pod), "node": asked.node, "error": str(error)})
            return json_response({"Error": without_percent_signs(f"qGPU: {error}")})
        return json_response({})


def _refuse(asked: Candidates, reason: str) -> web.Response:
    """Gives all nodes the same text, which kube-scheduler folds into one line of the pod's condition.

    They are reported as unresolvable, because kube-scheduler's own preemption cannot see cards.
    """
    names = asked.node_names
    failed = dict.fromkeys(names if len(names) <= _MOST_NODES_TOLD else names[:1], f"qGPU: {reason}")
    return json_response({"NodeNames": [], "FailedAndUnresolvableNodes": failed})
