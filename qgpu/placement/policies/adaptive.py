"""The `adaptive` policy: what a placement costs the requests that are likely to come next.

Costs are in percent of a card. The first two terms start from the fragment measure of Weng et al.
(USENIX ATC '23); docs/reference/benchmarks.md says how the weights were chosen.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from qgpu.model.cards import Host
from qgpu.model.request import ContainerRequest
from qgpu.placement.fleet import Fleet, Floats, Ints, Mask, Options
from qgpu.placement.policies.demand import Shape
from qgpu.placement.policies.outlook import Outlook, Prospects, weighted_sum

_LOOKAHEAD = 50
"""How many requests a card is expected to be offered before it is given up as full."""
_SCARCE_NODES = 25
_SURPLUS_CARDS = -4, 8
"""A node's surplus of CPU counts only within these bounds, in cards that it could feed."""
_CARDS_OF_A_CPU_POD = -1.5
"""A pod without a GPU weighs a surplus as a request for so many cards would."""
_LAST_NODE_DEMAND = 0.2
"""The demand for several cards that is added once only one node could meet it."""


class Tuning(NamedTuple):
    """The defaults are for a cluster that only fills."""

    fragment: float = 0.1
    """Weighs free capacity that the next request could not use."""
    leftover: float = 4.0
    """Weighs what would be left on a card in the end."""
    stranded: float = 2.0
    """Weighs free capacity for which the node lacks CPU or memory."""
    pressure: float = 0.05
    """Weighs taking from a model that other requests are confined to."""
    node_fit: float = 0.02
    """The cost of each free card in the node, so that the fuller node wins."""
    card_fit: float = 0.1
    """The cost of free capacity on the card, so that a share goes to the fuller card."""
    wholeness: float = 0.0
    """The worth of a node's empty cards, squared, so that they gather on few nodes."""
    surplus: float = 2.0
    """Takes the nodes that are short of CPU first, before other schedulers' pods strand their cards."""
    scarcity: float = 3000.0
    """Weighs spoiling one of the last nodes that could take a multi-card request."""

    @staticmethod
    def at(turnover: float) -> "Tuning":
        pairs = zip(Tuning(), _UNDER_CHURN, strict=True)
        return Tuning(*(filling + turnover * (churning - filling) for filling, churning in pairs))


_UNDER_CHURN = Tuning(leftover=2.5, stranded=0.4, node_fit=11, card_fit=5, wholeness=3.3)
"""Where pods come and go, a node that is left alone empties, and that is worth more than a tight fit."""


class Adaptive:
    def __init__(self, fleet: Fleet, mix: Mapping[Shape, int], tuning: Tuning) -> None:
        self._fleet, self._tuning = fleet, tuning
        self.outlook = outlook = Outlook(fleet, mix)
        cards_in_class = np.bincount(fleet.card_class.ravel(), minlength=len(fleet.classes))
        allowed = outlook.need <= 100
        cards_allowed = np.maximum(cards_in_class @ allowed, 1)
        size = outlook.cards * (cards_in_class @ (outlook.need * allowed)) / cards_allowed
        self._by_count = _normalised(outlook.counts)
        self._by_demand = _normalised(outlook.counts * size)
        self._gpu_per_cpu = (size / np.maximum(outlook.cpu_milli, 1)).astype(np.float32)
        self._gpu_per_ram = (size / np.maximum(outlook.ram_mib, 1)).astype(np.float32)
        self._pressure = allowed @ (self._by_demand * cards_in_class[1:].sum() / cards_allowed)
        self._cpu_per_card = 100 * float(outlook.counts @ outlook.cpu_milli / (outlook.counts @ size or 1))
        # A request that is confined to few cards comes to each of them all the more often. A large one counts
        # for more, or every gap would seem sure of one of the few small requests.
        local = outlook.counts * allowed / cards_allowed * np.sqrt(outlook.need)
        self._leftover = self._expected_leftover(local / np.maximum(local.sum(axis=1, keepdims=True), 1e-12))
        self._multi = np.flatnonzero(outlook.cards > 1)
        self._multi_demand = self._by_demand[self._multi]
        self._waste = np.zeros(len(fleet.nodes), np.float32)
        self._hosts_multi = np.zeros((len(fleet.nodes), len(self._multi)), np.bool_)
        self._multi_hosts = np.zeros(len(self._multi), np.int64)

    def catch_up(self) -> None:
        rows, now = self.outlook.catch_up()
        self._waste[rows], hosts = self._node_waste(now)
        self._multi_hosts += hosts.sum(axis=0) - self._hosts_multi[rows].sum(axis=0)
        self._hosts_multi[rows] = hosts

    def costs(self, options: Options, host: Host) -> Floats:
        fleet, at = self._fleet, (options.slots, options.rows)
        after = fleet.free_percent_after(options)
        costs = self._node_costs(options.rows, self.outlook.after(options, after, host))
        costs = costs + self._cost_of_surplus(options.rows, options.count * options.core)
        if options.count:
            costs = costs + options.count * self._card_costs(
                fleet.card_class[at], fleet.free_percent[at], after
            )
        if 0 < options.core < 100:
            costs = costs + self._tuning.card_fit / 100 * fleet.free_percent[at]
        return costs

    def estimate(self, container: ContainerRequest | None, cards: Mask) -> Floats:
        """Quickly estimates every node's least cost, from the terms that need no look at each shape."""
        fleet = self._fleet
        costs = self._tuning.node_fit / 100 * fleet.total_free_percent
        costs = costs + self._cost_of_surplus(slice(None), container.total_core if container else 0)
        if container is None:
            return np.asarray(costs)
        amounts = [(container.amount_on(card), card) for card in fleet.classes]
        needs = np.array(
            [[max(100 * a.core // c.core, 100 * a.memory_mib // c.memory_mib)] for a, c in amounts]
        )
        classes, before = np.arange(len(needs))[:, None], np.arange(101)[None, :]
        table = container.cards * self._card_costs(classes, before, np.maximum(before - needs, 0))
        if not container.is_exclusive:
            table = table + self._tuning.card_fit / 100 * before
        by_card = np.where(cards, table.ravel().take(101 * fleet.card_class + fleet.free_percent), np.inf)
        is_empty = fleet.free_percent == 100
        opened = self._tuning.wholeness * container.cards * (2 * is_empty.sum(axis=0) - container.cards)
        return np.asarray(costs + (by_card + is_empty * opened).min(axis=0))

    def costs_of_states(self, rows: Ints, percents: Ints, host: Host) -> Floats:
        """Serves pods of several containers. `percents` has what is left of each card, by slot and node."""
        cards = self._card_costs(self._fleet.card_class[:, rows], self._fleet.free_percent[:, rows], percents)
        nodes = self._node_costs(rows, self.outlook.with_states(rows, percents, host))
        taken = (self._fleet.free_percent[:, rows] - percents).sum(axis=0)
        return np.asarray(nodes + cards.sum(axis=0) + taken * self._cost_of_surplus(rows, 100) / 100)

    def _cost_of_surplus(self, rows: Ints | slice, core: int) -> Floats | float:
        """A pod without a GPU has the opposite preference, and goes where CPU is to spare."""
        if not self._cpu_per_card:
            return 0
        fed = self._fleet.free_cpu[rows] / self._cpu_per_card
        surplus = np.clip(fed - self._fleet.total_free_percent[rows] / 100, *_SURPLUS_CARDS)
        return np.asarray(self._tuning.surplus * (core / 100 or _CARDS_OF_A_CPU_POD) * surplus)

    def _card_costs(self, classes: Ints, before: Ints, after: Ints) -> Floats:
        leftover = self._leftover[classes, after] - self._leftover[classes, before]
        pressure = self._pressure[classes] * (before - after)
        return np.asarray(self._tuning.leftover * leftover + self._tuning.pressure * pressure)

    def _node_costs(self, rows: Ints, after: Prospects) -> Floats:
        tuning = self._tuning
        waste, hosts_multi = self._node_waste(after)
        scarcity = self._multi_demand * np.exp(-self._multi_hosts / _SCARCE_NODES)
        # The very last node is spared however rare such requests are.
        scarcity = tuning.scarcity * (
            scarcity + _normalised(self._multi_demand) * (self._multi_hosts == 1) * _LAST_NODE_DEMAND
        )
        spoilt = weighted_sum(self._hosts_multi[rows] > hosts_multi, scarcity)
        return np.asarray(
            waste - self._waste[rows] + spoilt + tuning.node_fit / 100 * self._fleet.total_free_percent[rows]
        )

    def _node_waste(self, state: Prospects) -> tuple[Floats, Mask]:
        """Returns each node's cost in unusable capacity, and which multi-card shapes it could host."""
        hostable = self.outlook.hostable(state)
        fragment = self.outlook.fragment(state, hostable, self._by_count)
        fed = state.cpu_milli[:, None] * self._gpu_per_cpu
        np.minimum(fed, state.ram_mib[:, None] * self._gpu_per_ram, out=fed)
        np.minimum(fed, state.free_percent[:, None], out=fed)
        stranded = state.free_percent - weighted_sum(fed, self._by_demand)
        tuning = self._tuning
        waste = (
            tuning.fragment * fragment + tuning.stranded * stranded - tuning.wholeness * state.empty_cards**2
        )
        return waste, hostable[:, self._multi]

    def _expected_leftover(self, chances: Floats) -> Floats:
        """Tabulates by card class and free percent. A card declines a request if that wastes less."""
        levels, tables = np.arange(101), []
        for needs, by_shape in zip(self.outlook.need, chances, strict=True):
            by_size = np.bincount(needs, by_shape, 102)[:101]
            sizes = np.flatnonzero(by_size)
            remaining = levels[:, None] - sizes
            offered, remaining = (remaining >= 0) * by_size[sizes], np.maximum(remaining, 0)
            leftover = levels.astype(np.float64)
            for _ in range(_LOOKAHEAD if len(sizes) else 0):
                leftover -= (np.maximum(leftover[:, None] - leftover[remaining], 0) * offered).sum(axis=1)
            tables.append(leftover)
        return np.array(tables)


def _normalised(weights: Floats) -> Floats:
    return np.asarray(weights / (weights.sum() or 1), np.float32)
