"""Ranks nodes by a pod's preferred node affinity, and by their PreferNoSchedule taints.

Both depend only on the pod and the node. So qGPU can weigh them itself and still choose one node, which is
quicker than leaving the choice to kube-scheduler's scores, and packs better.
"""

from collections.abc import Iterator

import numpy as np

from qgpu.apis.objects import Node, PodSpec, PreferredTerm, Taint, Toleration
from qgpu.cluster.node_fit import preference_for, tolerates
from qgpu.placement.fleet import Fleet, Ints, Mask

_MOST_REMEMBERED = 256
_TAINT_WEIGHT = 2**32
"""A taint outweighs any affinity."""


class NodePreferences:
    def __init__(self, nodes: dict[str, Node]) -> None:
        self._nodes = nodes
        self._tainted: set[str] = set()
        self._ranks: dict[tuple[tuple[PreferredTerm, ...], tuple[Toleration, ...]], Ints] = {}
        self._layout = 0

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old is not None:
            self._tainted.discard(old.metadata.name)
        if new is not None and _soft_taints(new):
            self._tainted.add(new.metadata.name)
        if not (
            old
            and new
            and (old.metadata.labels, _soft_taints(old)) == (new.metadata.labels, _soft_taints(new))
        ):
            self._ranks.clear()

    def rank(self, spec: PodSpec, name: str) -> int:
        """Higher is better."""
        if not self._matter_to(spec) or (node := self._nodes.get(name)) is None:
            return 0
        untolerated = sum(not tolerates(spec, taint) for taint in _soft_taints(node))
        return preference_for(spec, node) - _TAINT_WEIGHT * untolerated

    def _matter_to(self, spec: PodSpec) -> bool:
        return bool(self._tainted or spec.affinity.node_affinity.preferred)

    def tiers(self, spec: PodSpec, fleet: Fleet, among: Mask) -> Iterator[tuple[int, Mask]]:
        """Parts the nodes into those of equal rank, best first. It yields at least one part."""
        if not (self._matter_to(spec) and among.any()):
            yield 0, among
            return
        if self._layout != fleet.layout or len(self._ranks) > _MOST_REMEMBERED:
            self._ranks, self._layout = {}, fleet.layout
        if (key := (spec.affinity.node_affinity.preferred, spec.tolerations)) not in self._ranks:
            self._ranks[key] = np.array([self.rank(spec, node.name) for node in fleet.nodes], np.int64)
        ranks = self._ranks[key]
        for rank in np.unique(ranks[among])[::-1]:
            yield int(rank), among & (ranks == rank)


def _soft_taints(node: Node) -> list[Taint]:
    return [taint for taint in node.spec.taints if taint.effect == "PreferNoSchedule"]
