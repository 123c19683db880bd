"""Which SchedulingPolicy objects apply to a namespace."""

from collections.abc import Mapping

from qgpu.kube.objects import LabelRequirement, LabelSelector, SchedulingPolicy
from qgpu.model import names
from qgpu.model.policy import PolicyLayer, Strategy, Weights


def policy_layers(policies: Mapping[str, SchedulingPolicy], labels: Mapping[str, str]) -> list[PolicyLayer]:
    """Those that select a namespace with these labels, by name, and then the default."""
    chosen = [
        policy
        for _, policy in sorted(policies.items())
        if policy.spec.namespace_selector is not None and _selects(policy.spec.namespace_selector, labels)
    ]
    if names.DEFAULT_POLICY in policies:
        chosen.append(policies[names.DEFAULT_POLICY])
    return [_layer(policy) for policy in chosen]


def _layer(policy: SchedulingPolicy) -> PolicyLayer:
    spec = policy.spec
    return PolicyLayer(
        f"SchedulingPolicy {policy.metadata.name}",
        Strategy(spec.node_policy) if spec.node_policy else None,
        Strategy(spec.card_policy) if spec.card_policy else None,
        Weights(spec.weights.memory, spec.weights.core) if spec.weights else None,
    )


def _selects(selector: LabelSelector, labels: Mapping[str, str]) -> bool:
    return selector.match_labels.items() <= labels.items() and all(
        _meets(requirement, labels) for requirement in selector.match_expressions
    )


def _meets(requirement: LabelRequirement, labels: Mapping[str, str]) -> bool:
    if requirement.operator in ("In", "NotIn"):
        return (labels.get(requirement.key) in requirement.values) == (requirement.operator == "In")
    return (requirement.key in labels) == (requirement.operator == "Exists")
