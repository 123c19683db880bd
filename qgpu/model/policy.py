"""The two-level policy, and which one applies to a pod."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from qgpu.model import names
from qgpu.model.cards import Amount
from qgpu.model.errors import InvalidInput, quoted


class Strategy(StrEnum):
    BINPACK = "binpack"
    SPREAD = "spread"

    def merit(self, fullness: float) -> float:
        """From 0 to 1; higher wins."""
        return fullness if self is Strategy.BINPACK else 1 - fullness


@dataclass(frozen=True, slots=True)
class Weights:
    memory: int = 80
    core: int = 20

    def fullness(self, used: Amount, capacity: Amount) -> float:
        """The weighted mean of the two allocation ratios.

        One division of exact integers, so that equal ratios give equal floats and ties stay ties.
        """
        weighted = self.memory * used.memory_mib * capacity.core + self.core * used.core * capacity.memory_mib
        return weighted / ((self.memory + self.core) * capacity.memory_mib * capacity.core)


@dataclass(frozen=True, slots=True)
class Policy:
    node: Strategy = Strategy.BINPACK
    card: Strategy = Strategy.BINPACK
    weights: Weights = Weights()

    def __str__(self) -> str:
        return f"{self.node}/{self.card}"


@dataclass(frozen=True, slots=True)
class PolicyLayer:
    """What one source says. A field that it leaves unset comes from the next source."""

    source: str
    node: Strategy | None = None
    card: Strategy | None = None
    weights: Weights | None = None


def resolve(layers: Iterable[PolicyLayer]) -> tuple[Policy, str]:
    """Merges layers, most specific first, and names the sources that had a say."""
    node = card = weights = None
    sources = []
    for layer in layers:
        merged = (node or layer.node, card or layer.card, weights or layer.weights)
        if merged != (node, card, weights):
            sources.append(layer.source)
            node, card, weights = merged
    policy = Policy(node or Strategy.BINPACK, card or Strategy.BINPACK, weights or Weights())
    return policy, " and ".join(sources) or "the built-in default"


def annotation_layer(annotations: Mapping[str, str]) -> PolicyLayer:
    return PolicyLayer(
        "the pod's annotation",
        _strategy(annotations, names.NODE_POLICY),
        _strategy(annotations, names.CARD_POLICY),
    )


def _strategy(annotations: Mapping[str, str], key: str) -> Strategy | None:
    written = annotations.get(key, "").strip()
    try:
        return Strategy(written.lower()) if written else None
    except ValueError:
        raise InvalidInput(f"annotation {key} is {quoted(written)}; write {' or '.join(Strategy)}") from None
