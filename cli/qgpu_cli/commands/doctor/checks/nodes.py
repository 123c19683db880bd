"""Checks of each GPU node, from what its device plugin reports."""

from collections.abc import Iterator

from msgspec.structs import replace

from qgpu.apis.objects import Condition, Node, find_condition
from qgpu.cluster import reading
from qgpu.model import names
from qgpu_cli.cards import unique_name
from qgpu_cli.commands.doctor.facts import Facts, plugin_reports
from qgpu_cli.commands.doctor.findings import Finding, Findings, NotApplicable, NotChecked, Outcome
from qgpu_cli.terminal import some

_BY_CHOICE = ("NoCards", "MIGEnabled", "LimiterOff", names.OPEN_TO_RUNTIME_CLASS, names.IN_MAINTENANCE)
"""These are only warnings, because an administrator may have chosen them."""
_OF_THE_NODE = ("NoDriver", names.IN_MAINTENANCE)
"""Faults that all cards of a node have at once, and that are reported for the node."""


def drivers(facts: Facts) -> Findings:
    fixes = {
        "NoDriver": "make nvidia-smi work on the node",
        "NoCards": "if it has no card, remove its label qgpu-device-enable",
    }
    for node, condition in _conditions(facts, names.NODE_READY):
        if condition.reason in fixes:
            yield _finding(f"node {node}", condition, fixes[condition.reason])
        elif condition.reason == names.IN_MAINTENANCE:
            yield _in_maintenance(facts, node, condition)


def _in_maintenance(facts: Facts, node: str, condition: Condition) -> Finding:
    found = _finding(f"node {node}", condition, "")
    # The plugin's message has a placeholder for the node.
    found = replace(found, fix=found.fix.replace("node NAME ", f"node {node} "))
    holders = sorted(str(entry.pod) for entry in facts.entries.get(node, ()) if entry.charges)
    if not holders:
        return found
    return replace(
        found,
        message=f"{found.message}, but a driver cannot be unloaded while {some(holders)} use it",
        fix=f"to evict them: kubectl drain {node} --ignore-daemonsets; {found.fix}",
    )


def cards(facts: Facts) -> Findings:
    for gpu in facts.gpus():
        health = gpu.health
        if health is not None and health.status != "True" and health.reason not in _OF_THE_NODE:
            card = unique_name(gpu, facts.gpus())
            found = _finding(f"card {card}", health, "see Health in docs/reference/cards.md")
            if any(gpu.spec.uuid in entry.charges for entry in facts.entries.get(gpu.spec.node_name, ())):
                found = replace(found, fix=f"{found.fix}; to move its pods: qgpu drain {card}")
            yield found


def toolkit(facts: Facts) -> Findings:
    return _reported(facts, names.NODE_TOOLKIT, "give the toolkit the settings in docs/how-to/install.md")


def enforcement(facts: Facts) -> Findings:
    return _reported(
        facts, names.NODE_ENFORCED, "do as the brackets say; docs/concepts/limiter.md lists what escapes"
    )


def rivals(facts: Facts) -> Findings:
    for node in facts.gpu_nodes:
        subject = f"node {node.metadata.name}"
        conflict = find_condition(node.status.conditions, names.NODE_CONFLICT)
        if offered := reading.rival_resources(node.status.allocatable):
            yield Finding(
                "CardsOfferedTwice",
                subject,
                f"it also offers {some(offered)}, so a card can be handed out twice, and qGPU avoids it",
                "stop the other device plugin there; with the GPU Operator, set devicePlugin.enabled=false",
            )
        elif conflict is not None and conflict.reason == "CardsHeldByOthers" and plugin_reports(node):
            yield _finding(subject, conflict, "")


def _reported(facts: Facts, kind: str, fix: str) -> Findings:
    conditions = dict(_conditions(facts, kind))
    unknown = []
    for node in (node.metadata.name for node in facts.gpu_nodes if _has_cards(node)):
        condition = conditions.get(node)
        if condition is None:
            unknown.append(f"{node} (its plugin has not said)")
        elif condition.status == "False" or condition.reason in _BY_CHOICE:
            yield _finding(f"node {node}", condition, fix)
        elif condition.status != "True":
            unknown.append(f"{node} ({condition.message.rstrip('.')})")
    if unknown:
        raise NotChecked(f"on {some(unknown, 1)}")
    if all(condition.reason == "Simulated" for condition in conditions.values()):
        raise NotApplicable("no card is real")


def _has_cards(node: Node) -> bool:
    ready = find_condition(node.status.conditions, names.NODE_READY)
    return ready is None or ready.reason != "NoCards"


def _conditions(facts: Facts, kind: str) -> Iterator[tuple[str, Condition]]:
    """Skips the nodes whose plugin has stopped, because their conditions may be out of date."""
    for node in filter(plugin_reports, facts.gpu_nodes):
        if condition := find_condition(node.status.conditions, kind):
            yield node.metadata.name, condition


def _finding(subject: str, condition: Condition, fix: str) -> Finding:
    """The plugin's messages mostly give their own fix, after a semicolon."""
    message, own_fix = condition.message.rstrip("."), ""
    # The first message is a list joined by semicolons, and the second gives only half of the fix.
    if condition.reason not in ("ContainersEscape", "NoCards"):
        message, _, own_fix = message.partition("; ")
    severity = Outcome.WARNING if condition.reason in _BY_CHOICE else Outcome.FAILED
    return Finding(condition.reason, subject, message, own_fix or fix, severity)
