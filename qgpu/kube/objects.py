"""Lean views of API objects. Decoding skips every field that is not named here."""

from typing import Any

from msgspec import Struct, field

from qgpu.model import names
from qgpu.model.cards import CORE_PER_CARD, LinkType

Quantities = dict[str, str | int | float]


class _Part(Struct, rename="camel", frozen=True, kw_only=True):
    pass


class Owner(_Part, frozen=True):
    uid: str = ""
    kind: str = ""


class Metadata(_Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()


class Object(_Part, frozen=True):
    metadata: Metadata = Metadata()


class Condition(_Part, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    observed_generation: int = 0
    last_transition_time: str | None = None


def find_condition(conditions: list[Condition], kind: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == kind), None)


class Resources(_Part, frozen=True):
    limits: Quantities = {}
    requests: Quantities = {}


class Container(_Part, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""


class Toleration(_Part, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Taint(_Part, frozen=True):
    key: str
    effect: str
    value: str = ""


class Preferences(_Part, frozen=True):
    preferred: list[Any] = field(default_factory=list, name="preferredDuringSchedulingIgnoredDuringExecution")


class Affinity(_Part, frozen=True):
    node_affinity: Preferences = Preferences()
    pod_affinity: Preferences = Preferences()
    pod_anti_affinity: Preferences = Preferences()


class SpreadConstraint(_Part, frozen=True):
    when_unsatisfiable: str = ""


class PodSpec(_Part, frozen=True):
    node_name: str = ""
    scheduler_name: str = ""
    priority: int = 0
    overhead: Quantities = {}
    resources: Resources = Resources()
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] = ()


class PodStatus(_Part, frozen=True):
    phase: str = ""
    reason: str = ""
    start_time: str | None = None


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class PodToScheduleSpec(PodSpec, frozen=True):
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()


class PodToSchedule(Pod, frozen=True):
    """With the fields that only filter needs, which are not worth keeping for every pod."""

    spec: PodToScheduleSpec = PodToScheduleSpec()


class NodeSpec(_Part, frozen=True):
    taints: tuple[Taint, ...] = ()


class NodeStatus(_Part, frozen=True):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: list[Condition] = []


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Link(_Part, frozen=True):
    uuid: str
    type: LinkType


class Topology(_Part, omit_defaults=True, frozen=True):
    numa_node: int | None = None
    links: tuple[Link, ...] = ()


class GPUSpec(_Part, frozen=True):
    node_name: str
    index: int
    uuid: str
    model: str
    memory_mib: int = field(name="memoryMiB")
    core: int = CORE_PER_CARD
    topology: Topology = Topology()
    unschedulable: bool = False


class GPUStatus(_Part, frozen=True):
    conditions: list[Condition] = []


class GPU(Object, kw_only=True, frozen=True):
    spec: GPUSpec
    status: GPUStatus = GPUStatus()

    @property
    def health(self) -> Condition | None:
        return find_condition(self.status.conditions, names.HEALTHY)


class LabelRequirement(_Part, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(_Part, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[LabelRequirement, ...] = ()


class PolicyWeights(_Part, frozen=True):
    memory: int
    core: int


class PolicySpec(_Part, frozen=True):
    node_policy: str = ""
    card_policy: str = ""
    weights: PolicyWeights | None = None
    namespace_selector: LabelSelector | None = None


class PolicyStatus(_Part, frozen=True):
    conditions: list[Condition] = []


class SchedulingPolicy(Object, frozen=True):
    spec: PolicySpec = PolicySpec()
    status: PolicyStatus = PolicyStatus()


class QuotaSpec(_Part, frozen=True):
    hard: Quantities = {}


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = QuotaSpec()


class LeaseSpec(_Part, frozen=True):
    holder_identity: str = ""
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()
