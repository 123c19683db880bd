"""Plans the moves. The operator checks each plan again, reserves its cards and evicts the pods."""

import asyncio
import sys
from collections import defaultdict
from datetime import UTC, datetime
from functools import partial

from qgpu.apis.hold import Cause, Hold, Phase, ReservationSpec
from qgpu.apis.objects import Pod
from qgpu.cluster.reading import owners
from qgpu.cluster.snapshot import Snapshot
from qgpu.kube import paths
from qgpu.kube.client import Api, ApiError
from qgpu.model import names
from qgpu.model.cards import NOTHING, Amount
from qgpu.model.errors import QGPUError
from qgpu.preemption import holds
from qgpu.preemption.candidates import Evaluator
from qgpu.preemption.checks import why_not_placed
from qgpu.preemption.gate import Departure, Gate
from qgpu.preemption.moves import Plan
from qgpu_cli import options
from qgpu_cli.admin import user_name
from qgpu_cli.cards import label
from qgpu_cli.commands.defrag.report import Report, cards_freed, describe, print_report
from qgpu_cli.options import Format
from qgpu_cli.terminal import counted, printable

_AT_ONCE = 8
_POLL_SECONDS = 0.5


async def preview(
    api: Api, snapshot: Snapshot, wanted: int | None, namespace: str | None
) -> tuple[list[Plan], Report]:
    staying = {
        pod.metadata.uid
        for pod in snapshot.pod_objects.values()
        if namespace not in (None, pod.metadata.namespace)
    }
    evaluator, plans = await _plan(api, snapshot, staying, wanted)
    return plans, describe(plans, snapshot, evaluator, namespace)


async def defrag(
    api: Api, wanted: int | None, namespace: str | None, output: Format, apply: bool, seconds: float | None
) -> None:
    snapshot = await Snapshot.read(api)
    plans, report = await preview(api, snapshot, wanted, namespace)
    if output is Format.TABLE:
        print_report(report)
    else:
        options.print_data(report, output)
    if wanted and (gain := report.whole_cards_after - report.whole_cards_before) < wanted:
        fewer = f"ask for {gain}, or " if gain else ""
        raise QGPUError(
            f"moves can free {counted(gain, 'card')}, not {wanted}, so none is made; {fewer}{_fix(report)}"
        )
    if plans and apply:
        await _apply(api, snapshot, plans, seconds)
    elif plans and output is Format.TABLE:
        print("Nothing has been moved. To make these moves, add --apply.")


def _fix(report: Report) -> str:
    if any(names.MOVABLE in each.reason for each in report.skipped):
        return f"mark more pods {names.MOVABLE}"
    return "give the movable pods more places: a move needs room, and keeps to replicaSpread and shareWith"


async def _plan(
    api: Api, snapshot: Snapshot, staying: set[str], wanted: int | None
) -> tuple[Evaluator, list[Plan]]:
    """Plans again round each pod that the gate refuses, as far as the user's rights let it ask."""
    gate, now, passed = Gate(api, advisory=True), datetime.now(UTC), set[str]()
    unmovable = holds.failures(snapshot.holds, now)
    while True:
        evaluator = Evaluator(snapshot, now, staying, unmovable)
        plans = _enough(evaluator, wanted)
        unmovable |= _over_quota(snapshot, plans)
        moves = [
            (snapshot.pod_objects[str(move.candidate.pod)], move.to) for plan in plans for move in plan.moves
        ]
        leaving: list[Pod] = []
        for pod, place in moves:
            reservation = ReservationSpec.of(place).reservation("", "")
            departure = Departure(pod, True, place.node, partial(why_not_placed, reservation, evaluator))
            is_known = pod.metadata.uid in passed or not unmovable.keys().isdisjoint(owners(pod))
            if not is_known and (obstacle := await gate.check([departure], leaving=leaving, later=leaving)):
                unmovable[obstacle.uid] = obstacle.message
            elif not is_known:
                passed.add(pod.metadata.uid)
            if pod.metadata.uid in passed:
                leaving.append(pod)
        if unmovable == evaluator.unmovable:
            return evaluator, plans


def _enough(evaluator: Evaluator, wanted: int | None) -> list[Plan]:
    """One plan can empty several cards, where it moves a pod that has shares of several."""
    plans: list[Plan] = []
    cards = {card.uuid: card for node in evaluator.ledger.nodes() for card in node.cards}
    for plan in evaluator.free_cards():
        plans += [plan] if plan.moves else []
        if wanted and cards_freed(plans, cards) >= wanted:
            break
    return plans


def _over_quota(snapshot: Snapshot, plans: list[Plan]) -> dict[str, str]:
    """Finds the pods whose moves are each within a quota, but not together with the moves before them."""
    grown: defaultdict[tuple[str, str], Amount] = defaultdict(Amount)
    refused = {}
    for move in (move for plan in plans for move in plan.moves):
        ref = move.candidate.pod
        # Plans are carried out in any order, so a move to a smaller card makes up for no other.
        growth = Amount.sum(move.to.charges.values()).minus(Amount.sum(move.candidate.charges.values()))
        for name, left in snapshot.quotas.left(snapshot.pod_objects[str(ref)]).items():
            total = grown[ref.namespace, name].plus(growth.larger(NOTHING))
            if total.within(left.larger(NOTHING)):
                grown[ref.namespace, name] = total
            else:
                refused[ref.uid] = f"on a larger card it would be over the ResourceQuota {name}"
    return refused


async def _apply(api: Api, snapshot: Snapshot, plans: list[Plan], seconds: float | None) -> None:
    by, turns = f"{await user_name(api)} with qgpu defrag", asyncio.Semaphore(_AT_ONCE)
    labels = {gpu.spec.uuid: label(gpu) for gpu in snapshot.gpu_objects.values()}

    async def clear(plan: Plan) -> bool:
        (uuid,) = plan.targets.placement.charges
        spec = holds.spec_of(plan, snapshot.pod_objects, Cause.DEFRAGMENTATION, by, None)
        async with turns:
            await api.create(paths.HOLDS, holds.manifest(name := holds.new_name(spec), spec))
            return await _follow(api, name, f"card {labels[uuid]}")

    try:
        async with asyncio.timeout(seconds):
            freed = await asyncio.gather(*map(clear, plans))
    except TimeoutError:
        raise QGPUError(
            f"not finished after {seconds:g} s; moves that have begun go on, see: kubectl get gpuholds"
        ) from None
    except ApiError as error:
        if error.status == 404:
            raise QGPUError("the qGPU in this cluster is too old to move pods; upgrade its chart") from None
        raise
    if not all(freed):
        raise QGPUError(
            f"{freed.count(False)} of {counted(len(freed), 'card')} did not come free; run qgpu defrag again"
        )


async def _follow(api: Api, name: str, card: str) -> bool:
    """Progress goes to stderr, so that -o json stays one document."""
    last = ""
    while hold := await api.find(paths.named(paths.HOLDS, name), Hold):
        status = hold.status
        news = "free" if status.phase is Phase.DONE else status.message
        if news != last:
            print(printable(f"{card}: {(last := news)}"), file=sys.stderr, flush=True)
        if status.phase.is_over:
            return status.phase is Phase.DONE
        await asyncio.sleep(_POLL_SECONDS)
    return False
