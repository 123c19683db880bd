"""Tries waiting gangs again, has reserved members retried, and ends reservations that go unused."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Iterable

from qgpu.apis.objects import Pod
from qgpu.cluster.reading import pod_ref
from qgpu.gangs import refusals
from qgpu.gangs.members import Census, gang_of
from qgpu.gangs.plan import kind_of
from qgpu.gangs.pod_groups import group_size
from qgpu.kube.client import Api, ApiError
from qgpu.model.errors import InvalidInput
from qgpu.model.gang import GangRef
from qgpu.placement.refusal import Refusal
from qgpu.service import wait_for
from qgpu_operator.annotate_pod import touch
from qgpu_operator.cluster import Cluster
from qgpu_operator.leadership import Leadership
from qgpu_operator.scheduler.gangs import Gang, Gangs

log = logging.getLogger(__name__)

_PASS_SECONDS = 0.5
_READ_GROUP_SECONDS = 3.0
_ANSWER_SECONDS = 3.0
"""How long a touched member has to reach filter."""
_NEW_VERDICT_SECONDS = 15.0
_SETTLE_SECONDS, _NEW_MESSAGE_SECONDS, _NEW_MESSAGES_PER_PASS = 1.0, 120.0, 20
"""Members are also retried to bring their conditions up to date, once no more of them are arriving."""
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10.0, 300.0
_TOUCHES_AT_ONCE = 8


class GangController:
    def __init__(self, api: Api, cluster: Cluster, leadership: Leadership, gangs: Gangs) -> None:
        self._api, self._cluster, self._leadership, self._gangs = api, cluster, leadership, gangs
        self._ledger, self._clock = cluster.ledger, cluster.clock
        self._wake = asyncio.Event()
        self._next_at: dict[object, float] = {}
        """When each piece of repeated work is due again."""

    def wake(self, _: object = None) -> None:
        if self._gangs.waiting:
            self._wake.set()

    def member_waits(self, ref: GangRef) -> None:
        if self._leadership.term is not None:
            self._gangs.get(ref).changed_at = self._clock()
            self._wake.set()

    async def prepare(self) -> None:
        """Runs before this replica leads, so that `resume` has nothing left to wait for."""
        self._gangs.waiting.clear()
        self._next_at.clear()
        for ref in set(filter(None, map(gang_of, self._cluster.unbound.values()))):
            await self._read_size(self._gangs.get(ref))

    def resume(self) -> None:
        """Gives partly bound gangs their places before any other pod can take them, largest members first."""
        for ref in set(filter(None, map(gang_of, self._cluster.unbound.values()))):
            self._gangs.get(ref)
        begun = [(gang, count) for gang, count in self._counted() if count.placed and count.waiting]
        begun.sort(key=lambda each: -max(self._core_of(pod) for pod in each[1].placed))
        for gang, _ in begun:
            self._gangs.attempt(gang)

    def give_up(self) -> None:
        for gang in self._gangs.waiting.values():
            self._gangs.release(gang)

    async def run(self) -> None:
        while True:
            await wait_for(self._wake, _PASS_SECONDS)
            if self._leadership.term is None or not self._gangs.waiting:
                continue
            now = self._clock()
            self._next_at = {key: due for key, due in self._next_at.items() if due > now}
            for gang in list(self._gangs.waiting.values()):
                if not gang.reserved and not any(
                    map(self._is_unbound, self._cluster.groups.get(gang.ref, ()))
                ):
                    del self._gangs.waiting[gang.ref]
            await asyncio.gather(*map(self._read_size, self._gangs.waiting.values()))
            due: list[Pod] = []
            for gang, _ in sorted(self._counted(), key=_rank):
                await asyncio.sleep(0)
                if self._leadership.term is not None and (count := self._gangs.census(gang)):
                    due += self._reconcile(gang, count)
            for gang in self._gangs.waiting.values():
                if gang.ref.kind.has_pod_group and gang.group_size is None:
                    due += self._misinformed(gang, self._gangs.attempt(gang), gang.group_problem)
            await self._touch(due)
            await asyncio.sleep(0.05)

    def _counted(self) -> list[tuple[Gang, Census]]:
        return [(gang, count) for gang in self._gangs.waiting.values() if (count := self._gangs.census(gang))]

    def _reconcile(self, gang: Gang, count: Census) -> Iterable[Pod]:
        """Returns the members that kube-scheduler should try again."""
        if gang.reserved:
            self._follow(gang, count)
        refusal = self._gangs.attempt(gang) if count.waiting else None
        if refusal is None:
            return [pod for pod in count.waiting if self._is_due_to_go(gang, pod)]
        refused = [pod for pod in count.waiting if pod.metadata.uid in gang.refused]
        may_be_outdated = any(gang.ruled_out.values()) and not count.missing
        if (
            may_be_outdated
            and self._is_due(gang.ref, _NEW_VERDICT_SECONDS)
            and self._gangs.would_fit_anywhere(count)
        ):
            return {kind_of(pod): pod for pod in refused}.values()
        return self._misinformed(gang, refusal, count.missing)

    def _misinformed(self, gang: Gang, refusal: Refusal | None, state: object) -> list[Pod]:
        """The members that were last told something else. Each is retried seldom while `state` stays."""
        if self._clock() < gang.changed_at + _SETTLE_SECONDS:
            return []
        due = (
            pod
            for uid, told in gang.refused.items()
            if told != refusal
            and (pod := self._cluster.unbound.get(uid))
            and self._is_due((uid, state), _NEW_MESSAGE_SECONDS)
        )
        return list(itertools.islice(due, _NEW_MESSAGES_PER_PASS))

    def _is_due_to_go(self, gang: Gang, pod: Pod) -> bool:
        """A member with a place is retried until it takes it. A spare one may have nowhere to go for long."""
        uid = pod.metadata.uid
        if uid in gang.reserved:
            has_failed = uid in gang.refused or bool(pod.status.conditions)
            return has_failed and self._is_due(uid, _ANSWER_SECONDS)
        return uid in gang.refused and self._is_due((uid, "spare"), _NEW_MESSAGE_SECONDS)

    def _follow(self, gang: Gang, count: Census) -> None:
        """Until a member has taken its place, the gang gives up all of them as soon as it loses one."""
        ledger, untaken, is_broken = self._ledger, self._gangs.untaken(gang), self._gangs.is_broken(gang)
        for each in untaken:
            if self._gangs.has_left(gang, each.owner):
                ledger.unreserve(each.key)
        if not any(map(ledger.is_reserved, gang.reserved.values())):
            gang.reserved, gang.expiries = {}, 0
        elif is_broken and not self._gangs.has_begun(gang):
            self._gangs.release(gang)
        elif untaken and self._clock() > gang.deadline:
            self._gangs.release(gang)
            pause = min(_FIRST_PAUSE_SECONDS * 2**gang.expiries, _LONGEST_PAUSE_SECONDS)
            gang.not_before, gang.expiries = self._clock() + pause, min(gang.expiries + 1, 10)
            gang.refusal = refusals.waiting(gang.ref, count, "some were not bound in time; see their events")
            log.warning(
                "a gang's reservations expired", extra={"gang": f"{gang.ref.namespace}/{gang.ref.name}"}
            )

    def _is_unbound(self, uid: str) -> bool:
        return uid in self._cluster.unbound

    def _core_of(self, pod: Pod) -> int:
        entry = self._ledger.entry(pod.metadata.uid)
        return entry.granted.core if entry else 0

    def _is_due(self, key: object, seconds: float) -> bool:
        if self._next_at.get(key, 0) > self._clock():
            return False
        self._next_at[key] = self._clock() + seconds
        return True

    async def _read_size(self, gang: Gang) -> None:
        if (
            gang.ref.kind.has_pod_group
            and not gang.reserved
            and self._is_due((gang.ref, "size"), _READ_GROUP_SECONDS)
        ):
            try:
                gang.group_size = await group_size(self._api, gang.ref)
            except InvalidInput as error:
                gang.group_size, gang.group_problem = None, str(error)
            except ApiError as error:
                gang.group_problem = f"its {gang.ref} cannot be read: {error}"

    async def _touch(self, pods: list[Pod]) -> None:
        queue = iter(pods)

        async def work() -> None:
            for pod in queue:
                if self._ledger.entry(pod.metadata.uid) is None:
                    with contextlib.suppress(ApiError):  # The next pass tries again.
                        await touch(self._api, pod_ref(pod))

        await asyncio.gather(*(work() for _ in range(_TOUCHES_AT_ONCE)))


def _rank(counted: tuple[Gang, Census]) -> tuple[bool, int, str]:
    """A gang that holds cards already comes first, and then the order is kube-scheduler's."""
    _, count = counted
    priority = min((pod.spec.priority for pod in count.waiting), default=0)
    return (
        not count.placed,
        -priority,
        min((pod.metadata.creation_timestamp or "" for pod in count.waiting), default=""),
    )
