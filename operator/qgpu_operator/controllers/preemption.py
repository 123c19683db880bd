"""Decides when to plan for which pending pod, and proposes the plans."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from qgpu.apis.objects import Pod
from qgpu.cluster.claims import is_held_back
from qgpu.cluster.reading import pod_ref, pod_request
from qgpu.cluster.view import constrained, policy_of
from qgpu.kube.client import Api, ApiError
from qgpu.ledger.entries import Purpose, Reservation
from qgpu.model.errors import InvalidInput
from qgpu.model.pod_ref import PodRef
from qgpu.model.request import PodRequest
from qgpu.preemption.candidates import is_indivisible
from qgpu.preemption.holds import spec_of
from qgpu.service import wait_for
from qgpu_operator.annotate_pod import touch
from qgpu_operator.cluster import FRESH_SECONDS, Cluster
from qgpu_operator.controllers.holds import HoldController
from qgpu_operator.controllers.planner import Planner, Proposal
from qgpu_operator.controllers.verdicts import Verdicts
from qgpu_operator.events import Events
from qgpu_operator.leadership import Leadership
from qgpu_operator.scheduler.requeue import Requeuer
from qgpu_operator.scheduler.reservations import reservations_for

log = logging.getLogger(__name__)

_PLANS_PER_POD = 3
"""The limit for an hour, for a pod whose reservations keep going out of service."""
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 1.0, 16.0
_SCHEDULERS_TURN = timedelta(seconds=3)
_EVENTS_PER_POD = 5
_REPLANNING_SECONDS = 5.0


@dataclass(slots=True)
class _Attempts:
    next_at: float = 0.0
    backoff: float = _FIRST_BACKOFF_SECONDS
    stale_verdict_at: float | None = None
    """Set while the pod waits for a newer verdict than this one, which makes it due at once."""
    reported: set[str] = field(default_factory=set)


class Preemptor:
    def __init__(
        self,
        api: Api,
        cluster: Cluster,
        leadership: Leadership,
        requeuer: Requeuer,
        holds: HoldController,
        events: Events,
    ) -> None:
        self._api, self._cluster, self._leadership, self._events = api, cluster, leadership, events
        self._ledger, self._clock, self._holds = cluster.ledger, cluster.clock, holds
        self._planner, self._verdicts = Planner(api, cluster, holds), Verdicts(cluster, requeuer)
        self._attempts: dict[str, _Attempts] = {}
        self._wake = asyncio.Event()

    def refused(self, pod: Pod) -> None:
        if self._planner.may_preempt(pod) or self._planner.moving_policy(pod):
            self._wake.set()

    def victims_proposed(self, pod: Pod, victims: Mapping[str, Sequence[str]]) -> None:
        self._verdicts.note_victims(pod.metadata.uid, victims)
        self._wake.set()

    def has_victims(self, uid: str) -> bool:
        return self._verdicts.has_victims(uid)

    async def run(self) -> None:
        while True:
            await wait_for(self._wake, 1.0)
            unbound, now = self._cluster.unbound, self._clock()
            self._attempts = {uid: each for uid, each in self._attempts.items() if uid in unbound}
            self._planner.forget_failures(now)
            self._verdicts.forget_settled()
            if self._leadership.term is None:
                continue
            lowest, may_move = self._ledger.lowest_priority(), self._cluster.any_policy_moves()
            pods = [
                pod
                for uid, pod in unbound.items()
                if may_move or pod.spec.priority > lowest or self._verdicts.has_victims(uid)
            ]
            pods.sort(key=lambda pod: (-pod.spec.priority, pod.metadata.creation_timestamp or ""))
            for pod in pods:
                await self._attempt_if_due(pod)
                if self._wake.is_set() and self._clock() > now + 1:
                    break  # Start again, because a pod of higher priority may have arrived.
            await asyncio.sleep(0.1)

    async def _attempt_if_due(self, pod: Pod) -> None:
        if not self._is_due(pod):
            return
        try:
            request = pod_request(pod)
            needs_plan = request.containers or self._verdicts.has_victims(pod.metadata.uid)
            if needs_plan and not _has_plan(reservations_for(self._ledger, pod, request)):
                await self._attempt(pod, request, self._attempts.setdefault(pod.metadata.uid, _Attempts()))
                await asyncio.sleep(0)
        except (InvalidInput, ApiError) as error:
            log.info("made no room", extra={"pod": str(pod_ref(pod)), "error": str(error)})

    def _is_due(self, pod: Pod) -> bool:
        uid = pod.metadata.uid
        if self._ledger.entry(uid) or uid not in self._cluster.unbound or is_held_back(pod):
            return False
        if is_indivisible(pod):  # One member's room would not make its gang run.
            return False
        attempts, verdict = self._attempts.get(uid, _Attempts()), self._verdicts.of(uid)
        if self._clock() < attempts.next_at:
            stale = attempts.stale_verdict_at
            return verdict is not None and stale is not None and verdict.given_at > stale
        if verdict is None:  # Filter is not called when no node has the CPU, but moving pods may free some.
            return pod.age(self._cluster.now()) > _SCHEDULERS_TURN and bool(self._planner.moving_policy(pod))
        return True

    async def _attempt(self, pod: Pod, request: PodRequest, attempts: _Attempts) -> None:
        attempts.next_at, attempts.stale_verdict_at = self._clock() + attempts.backoff, None
        attempts.backoff = min(2 * attempts.backoff, _LONGEST_BACKOFF_SECONDS)
        why = await self._make_room(pod, request, attempts)
        if why and why not in attempts.reported and len(attempts.reported) < _EVENTS_PER_POD:
            attempts.reported.add(why)
            self._events.on_pod(
                pod_ref(pod), "Warning", "GPUCannotMakeRoom", f"No pod was evicted for it: {why}"
            )

    async def _make_room(self, pod: Pod, request: PodRequest, attempts: _Attempts) -> str:
        """Plans again round what the gate refuses. It returns a message for the pod's event, or ""."""
        ref, verdict, began, refusal = pod_ref(pod), self._verdicts.of(pod.metadata.uid), self._clock(), ""
        while True:
            request = constrained(self._cluster, request, pod, policy_of(self._cluster, pod))
            if not request.allows([request.least]):
                return refusal
            proposal = await self._planner.plan(pod, request, verdict)
            if isinstance(proposal, str):
                return refusal or proposal
            if why := self._why_not_again(pod):
                return why
            if proposal.needs_fresh_verdict and verdict and began > verdict.given_at + FRESH_SECONDS:
                attempts.stale_verdict_at = verdict.given_at
                await touch(self._api, ref)
                return ""
            passed_over = self._holds.validator.refusal_count
            refusal = await self._propose(ref, proposal)
            has_learnt = self._holds.validator.refusal_count > passed_over
            if not (refusal and has_learnt) or self._clock() > began + _REPLANNING_SECONDS:
                return refusal

    def _why_not_again(self, pod: Pod) -> str:
        """A pod that is made from the same template as one that a plan failed on would fare no better."""
        controller, unbound = pod.metadata.controller, self._cluster.unbound
        for uid, message in self._holds.failures().items():
            sibling = unbound[uid].metadata.controller if uid in unbound else None
            if uid == pod.metadata.uid or (controller and sibling and controller.uid == sibling.uid):
                return f"an earlier plan did not work, as {message}"
        earlier = [
            hold for hold in self._holds.recent() if hold.spec.pod == pod_ref(pod) and hold.evicted > 0
        ]
        if len(earlier) >= _PLANS_PER_POD:
            return f"room has been made for it {_PLANS_PER_POD} times in the last hour"
        return ""

    async def _propose(self, pod: PodRef, proposal: Proposal) -> str:
        plan, ledger = proposal.plan, self._ledger
        if (
            ledger.entry(pod.uid)
            or pod.uid not in self._cluster.unbound
            or _has_plan(ledger.reservations(pod.uid))
        ):
            return ""
        spec = spec_of(plan, self._cluster.pod_objects, proposal.cause, proposal.requested_by, pod)
        if why := await self._holds.propose(spec, plan.displaced):
            return why
        verb, reason = ("Moving", "GPUDefragmenting") if plan.moves else ("Evicting", "GPUPreempting")
        victims = ", ".join(str(each.pod) for each in plan.targets.victims)
        doing = f"{verb} {victims}" if victims else "Pods of lower priority are leaving"
        message = f"{doing}; the room on {spec.room.node_name} is held for it"
        self._events.on_pod(pod, "Normal", reason, message)
        return ""


def _has_plan(reservations: list[Reservation]) -> bool:
    return any(each.purpose is Purpose.PLAN for each in reservations)
