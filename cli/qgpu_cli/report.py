"""The state of a cluster's cards, read through the same ledger that the operator keeps."""

from pathlib import Path

from msgspec import Struct, field

from qgpu.kube import objects, paths, reading
from qgpu.kube.api import Api, ApiError
from qgpu.model import names
from qgpu.model.cards import Card
from qgpu.model.errors import QGPUError
from qgpu.placement.ledger import Ledger


class Share(Struct):
    core: int
    memory_mib: int = field(name="memoryMiB")


class Holder(Share):
    namespace: str
    pod: str
    container: str


class CardReport(Struct):
    name: str
    index: int
    uuid: str
    model: str
    simulated: bool
    capacity: Share
    allocated: Share
    state: str
    """healthy, unhealthy or cordoned."""
    detail: str
    holders: list[Holder]


class NodeReport(Struct):
    name: str
    problems: list[str]
    cards: list[CardReport]


class WaitingPod(Struct):
    namespace: str
    pod: str
    reason: str


class Report(Struct):
    nodes: list[NodeReport]
    pending: list[WaitingPod]


class _PodStatus(objects.PodStatus, frozen=True):
    conditions: list[objects.Condition] = []


class _Pod(objects.Pod, frozen=True):
    status: _PodStatus = _PodStatus()


async def read_report(kubeconfig: Path | None, context: str | None, namespace: str | None) -> Report:
    """`namespace` narrows the holders and the waiting pods; the use of each card is always complete."""
    async with Api(kubeconfig, context) as api:
        try:
            gpus = await api.items(paths.GPUS, objects.GPU)
            nodes = await api.items(paths.NODES, objects.Node)
            pods = await api.items(paths.PODS, _Pod, fieldSelector=f"spec.schedulerName={names.SCHEDULER}")
        except ApiError as error:
            raise explained(error) from None
    ledger = Ledger()
    for gpu in gpus:
        reading.record_gpu(ledger, None, gpu)
    for node in nodes:
        reading.record_node(ledger, None, node)
    for pod in pods:
        reading.record_pod(ledger, None, pod, now=0)
    problems = {node.metadata.name: _problems(node) for node in nodes}
    by_card = {(gpu.spec.node_name, gpu.spec.uuid): gpu for gpu in gpus}
    return Report(
        [
            NodeReport(
                name,
                problems.get(name, []),
                [
                    _card(ledger, by_card[name, card.uuid], card, namespace)
                    for card in ledger.node(name).cards
                ],
            )
            for name in sorted({*ledger.node_names(), *(name for name in problems if problems[name])})
        ],
        [
            WaitingPod(pod.metadata.namespace, pod.metadata.name, _waiting_reason(pod))
            for pod in pods
            if not pod.spec.node_name and not pod.finished and namespace in (None, pod.metadata.namespace)
        ],
    )


def explained(error: ApiError) -> QGPUError:
    fixes = {
        0: "check KUBECONFIG and --context",
        401: "log in to the cluster again",
        403: "ask for the qgpu-viewer cluster role",
    }
    if error.status == 404:
        return QGPUError("qGPU is not installed in this cluster; install its Helm chart, or check --context")
    return QGPUError(f"{error}; {fixes.get(error.status, 'try again')}")


def _problems(node: objects.Node) -> list[str]:
    bad = {(names.NODE_READY, "False"), (names.NODE_CONFLICT, "True")}
    return [
        condition.message for condition in node.status.conditions if (condition.type, condition.status) in bad
    ]


def _card(ledger: Ledger, gpu: objects.GPU, card: Card, namespace: str | None) -> CardReport:
    holders = [
        Holder(grant.core, grant.memory_mib, claim.pod.namespace, claim.pod.name, container)
        for claim in ledger.bound_claims(gpu.spec.node_name)
        if namespace in (None, claim.pod.namespace)
        for container, grant in claim.grants_on(card.uuid)
    ]
    return CardReport(
        gpu.metadata.name,
        card.index,
        card.uuid,
        card.model,
        names.SIMULATED_LABEL in gpu.metadata.labels,
        Share(*card.capacity),
        Share(*card.used),
        card.closure.reason.value if card.closure else "healthy",
        card.closure.detail if card.closure else "",
        holders,
    )


def _waiting_reason(pod: _Pod) -> str:
    scheduled = objects.find_condition(pod.status.conditions, "PodScheduled")
    if scheduled is None:
        return "not yet looked at by the scheduler"
    message = scheduled.message.partition(" preemption: ")[0].partition(" no new claims to deallocate")[0]
    return message.rstrip(",.")
