"""Keeps track of the nodes that a cordon, a taint or their labels close to a pod."""

from collections.abc import Hashable, Iterable

from qgpu.apis.objects import Node, PodSpec
from qgpu.cluster.node_fit import why_not_on

_MOST_KINDS = 200
"""Each kind of pod costs a set of nodes, and a check at each change of a node."""


class BarredNodes:
    def __init__(self, nodes: dict[str, Node]) -> None:
        self._nodes = nodes
        self._kinds: dict[Hashable, tuple[PodSpec, set[str]]] = {}

    def of(self, spec: PodSpec) -> set[str] | None:
        """Pods with the same rules share one set, which is kept up to date. It is None past the limit."""
        key = spec.tolerations, frozenset(spec.node_selector.items()), spec.affinity.node_affinity.required
        if key not in self._kinds:
            if len(self._kinds) >= _MOST_KINDS:
                return None
            self._kinds[key] = spec, {name for name, node in self._nodes.items() if why_not_on(spec, node)}
        return self._kinds[key][1]

    def update(self, old: Node | None, new: Node | None) -> bool:
        """Returns whether the node has opened to some kind of pod."""
        if old and new and (old.metadata.labels, old.spec) == (new.metadata.labels, new.spec):
            return False
        name, has_opened = (new or old or Node()).metadata.name, False
        for spec, barred in self._kinds.values():
            if new and why_not_on(spec, new):
                barred.add(name)
            elif name in barred:
                barred.remove(name)
                has_opened = True
        return has_opened

    def keep_only(self, in_use: Iterable[object]) -> None:
        kept = set(map(id, in_use))
        self._kinds = {key: kind for key, kind in self._kinds.items() if id(kind[1]) in kept}
