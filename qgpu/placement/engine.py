"""Chooses the node and the cards for a pod."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from qgpu.model.allocation import Grants, charges
from qgpu.model.cards import NOTHING, Amount, Node
from qgpu.model.policy import Policy
from qgpu.model.request import PodRequest
from qgpu.placement.refusal import Refusal, too_complex, why_not
from qgpu.placement.search import Budget, OutOfSteps, choose_cards


@dataclass(frozen=True, slots=True)
class Placement:
    node: str
    grants: Grants
    charges: dict[str, Amount]
    merit: float
    """From 0 to 1 under the node policy; higher wins."""


def place(request: PodRequest, nodes: Iterable[Node], policy: Policy) -> Placement | Refusal:
    placements = candidates(request, nodes, policy)
    return placements if isinstance(placements, Refusal) else best(placements)


def best(placements: Iterable[Placement]) -> Placement:
    return min(placements, key=lambda placement: (-placement.merit, placement.node))


def candidates(request: PodRequest, nodes: Iterable[Node], policy: Policy) -> list[Placement] | Refusal:
    """The best placement on each node that has one; never an empty list."""
    nodes = list(nodes)
    budget, placements, complete = Budget(), [], True
    for node in nodes:
        try:
            placement = on_node(request, node, policy, budget)
        except OutOfSteps:
            complete = False
        else:
            if placement is not None:
                placements.append(placement)
    if placements:
        return placements
    return why_not(request, nodes) if complete else too_complex(request)


def after(node: Node, placement: Placement) -> Node:
    """The node as it would be with the placement made."""
    cards = (replace(c, used=c.used.plus(placement.charges.get(c.uuid, NOTHING))) for c in node.cards)
    return replace(node, cards=tuple(cards))


def on_node(request: PodRequest, node: Node, policy: Policy, budget: Budget) -> Placement | None:
    in_service = [card for card in node.cards if card.closure is None]
    grants = choose_cards(request, [c for c in in_service if request.selector.accepts(c)], policy, budget)
    if grants is None:
        return None
    charged = charges(request, grants)
    used = Amount.sum([*(card.used for card in in_service), *charged.values()])
    capacity = Amount.sum(card.capacity for card in in_service)
    return Placement(node.name, grants, charged, policy.node.merit(policy.weights.fullness(used, capacity)))
