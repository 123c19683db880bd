"""Searches the cluster for the best plan: victims to evict, or pods to move.

Each search is a generator that pauses after every node, so that the operator can go on scheduling.
A search that is sent True stops, and returns the best plan that it has found so far.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from qgpu.apis.objects import PodSpec
from qgpu.ledger.entries import Reservation
from qgpu.model.pod_ref import PodRef
from qgpu.model.policy import ReplicaSpread
from qgpu.model.request import PodRequest
from qgpu.preemption.candidates import Evaluator
from qgpu.preemption.crowding import Crowding
from qgpu.preemption.moves import MovePlanner, Plan
from qgpu.preemption.victims import Candidate, VictimPlanner, without

T = TypeVar("T")
Steps = Generator[None, bool | None, T]

_ENOUGH_NODES = 500
_ENOUGH_DESTINATIONS = 100
_NO_COST = -(2**31) - 1
"""A priority below any pod's, for reservations and terminating pods, which cost nothing to displace."""


def finish(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def feasible_nodes(evaluator: Evaluator, spec: PodSpec, nodes: Iterable[str]) -> Steps[list[str]]:
    found = []
    for name in nodes:
        if evaluator.may_run(spec, name):
            found.append(name)
        yield
    return found


def find_moves(
    evaluator: Evaluator, request: PodRequest, nodes: Iterable[str], own: Sequence[Reservation] = ()
) -> Steps[Plan | None]:
    """Finds the fewest moves that would let the request fit on one of the nodes. `own` is kept for it."""
    destinations = evaluator.destinations(_ENOUGH_DESTINATIONS)
    planner = MovePlanner(request, destinations, evaluator.disruptions_allowed)
    for name in (yield from _emptiest_nodes(evaluator, request, nodes)):
        node, candidates = evaluator.move_candidates(name)
        planner.consider(
            without(node, [_as_candidate(each) for each in own if each.node == name]), candidates
        )
        if (yield):
            break
    return planner.best


def why_no_moves(evaluator: Evaluator, request: PodRequest, nodes: Iterable[str]) -> Steps[str]:
    """Explains why `find_moves` found no plan, by searching again with fewer restrictions."""
    destinations = evaluator.destinations(_ENOUGH_DESTINATIONS)
    nodes = yield from _emptiest_nodes(evaluator, request, nodes)
    # Plans that only a disruption budget stops come first.
    for marked_only, is_spread in ((True, True), (True, False), (False, True)):
        planner = MovePlanner(request, destinations)
        for name in nodes:
            node, candidates = evaluator.move_candidates(name, marked_only)
            if not is_spread:
                candidates = [replace(each, spread=ReplicaSpread.NONE) for each in candidates]
            planner.consider(node, candidates)
            if (yield):
                return "the search for moves reached its time limit"
        if planner.best and not is_spread:
            return (
                "the moves would bring replicas together, which replicaSpread forbids; "
                "annotate their template qgpu.io/replica-spread: none"
            )
        if planner.best and (why := evaluator.why_not_evictable(planner.best.targets.victims, moving=True)):
            return why
    return "no other card has a place for the pods that are in the way"


def find_victims(
    evaluator: Evaluator,
    request: PodRequest,
    priority: int,
    nodes: Iterable[str],
    displaceable: Sequence[Reservation] = (),
    crowded: Mapping[str, Crowding] | None = None,
    changed: Iterable[str] = (),
) -> Steps[Plan | str]:
    """Finds the cheapest victims, on nodes where kube-scheduler has found enough CPU and memory.

    `displaceable` has the reservations of pods of lower priority, which are given up before any pod is
    evicted. With no plan, the result is a message that names the disruption budget in the way, if any.

    On `crowded` nodes pods without cards may go too. On `changed` nodes, pods have arrived
    that kube-scheduler did not count.
    """
    crowded = crowded or {}
    reservations = defaultdict(list)
    for each in displaceable:
        reservations[each.node].append(_as_candidate(each))
    lowest = {}
    for name in nodes:
        is_special = name in reservations or name in crowded
        lowest[name] = _NO_COST if is_special else _lowest_priority(evaluator, name, priority)
        yield
    ranked = sorted((name for name in lowest if lowest[name] < priority), key=lambda n: (lowest[n], n))
    recount = {*changed, *crowded, *(reservation.node for reservation in evaluator.ledger.reservations())}
    # The second pass ignores disruption budgets, only to find out which one is in the way.
    for disruptions_allowed in (evaluator.disruptions_allowed, None):
        planner = VictimPlanner(request, disruptions_allowed)
        for count, name in enumerate(ranked):
            top = planner.best.cost.top_priority if planner.best else priority
            if lowest[name] > max(top, _NO_COST) or (lowest[name] == top and count >= _ENOUGH_NODES):
                break
            node, candidates = evaluator.preemption_candidates(name, priority, without_cards=name in crowded)
            there = crowded.get(name)
            marked = there.mark(evaluator, candidates) if there else candidates
            if marked is not None:
                lack = there.lack if there else ()
                planner.consider(node, marked + reservations[name], name not in recount, lack)
            if (yield):
                break
        if best := planner.best:
            pods = tuple(each for each in best.victims if each.priority != _NO_COST)
            keys = tuple(each.pod.uid for each in best.victims if each.priority == _NO_COST)
            plan = Plan(replace(best, victims=pods), displaced=keys)
            return evaluator.why_not_evictable(pods, moving=False) or plan
        if not evaluator.disruptions_allowed:
            break
    return ""


def _as_candidate(reservation: Reservation) -> Candidate:
    return Candidate(
        PodRef(reservation.key, reservation.namespace, ""), reservation.charges, reservation.host, _NO_COST
    )


def _lowest_priority(evaluator: Evaluator, node: str, below: int) -> int:
    """The lowest priority among the node's pods that use cards, or `below` if none is lower."""
    pods = (evaluator.pod(entry.pod) for entry in evaluator.ledger.bound_entries(node) if entry.charges)
    lower = (pod for pod in pods if pod and pod.spec.priority < below)
    return min((_NO_COST if p.metadata.deletion_timestamp else p.spec.priority for p in lower), default=below)


def _emptiest_nodes(evaluator: Evaluator, request: PodRequest, nodes: Iterable[str]) -> Steps[list[str]]:
    """Of the nodes that have enough cards for the request, those with the most free core."""
    free = {}
    for name in nodes:
        node = evaluator.ledger.node(name)
        cards = [card for card in node.cards if not card.closure and request.selector.accepts(card)]
        has_core = sum(card.core for card in cards) >= request.least.core
        if has_core and sum(card.memory_mib for card in cards) >= request.least.memory_mib:
            free[name] = sum(card.free.core for card in cards)
        yield
    return sorted(sorted(free, key=lambda name: (-free[name], name))[:_ENOUGH_NODES])
