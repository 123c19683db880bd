"""Lean views of API objects. Decoding skips every field that is not named here."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct, field

Quantities = dict[str, str | int | float]


class Part(Struct, rename="camel", frozen=True, kw_only=True, gc=False):
    """These structs never form reference cycles, so the garbage collector need not track them."""


class Owner(Part, frozen=True):
    uid: str = ""
    kind: str = ""
    name: str = ""
    controller: bool = False
    api_version: str = ""


class Metadata(Part, frozen=True):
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
    finalizers: tuple[str, ...] = ()
    unreadable: str = ""
    """Why the stored object does not decode. qGPU sets this, and has put defaults in the faulty fields."""

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Object(Part, frozen=True):
    metadata: Metadata = Metadata()

    def age(self, now: datetime) -> timedelta:
        return since(self.metadata.creation_timestamp, now)


def since(timestamp: str | None, now: datetime) -> timedelta:
    """It is zero if there is no timestamp, or one that Python cannot hold, such as the year 0."""
    try:
        return now - datetime.fromisoformat(timestamp or "")
    except (ValueError, TypeError):
        return timedelta()


class Flag(Part, frozen=True):
    """A condition without its message."""

    type: str
    status: str
    reason: str = ""


class Condition(Flag, frozen=True):
    message: str = ""
    observed_generation: int = 0
    last_transition_time: str | None = None


def find_condition(conditions: list[Condition], kind: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == kind), None)


class Resources(Part, frozen=True):
    limits: Quantities = {}
    requests: Quantities = {}


class Port(Part, frozen=True):
    host_port: int = 0


class Container(Part, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class Toleration(Part, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Taint(Part, frozen=True):
    key: str
    effect: str
    value: str = ""


class LabelRequirement(Part, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Part, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[LabelRequirement, ...] = ()


class NodeSelectorTerm(Part, frozen=True):
    match_expressions: tuple[LabelRequirement, ...] = ()
    match_fields: tuple[LabelRequirement, ...] = ()


class NodeSelector(Part, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PodAffinityTerm(Part, frozen=True):
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    topology_key: str = ""
    match_label_keys: tuple[str, ...] = ()


class PreferredTerm(Part, frozen=True):
    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Part, frozen=True):
    preferred: tuple[PreferredTerm, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class WeightedPodAffinityTerm(Part, frozen=True):
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Part, frozen=True):
    preferred: tuple[WeightedPodAffinityTerm, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )
    required: tuple[PodAffinityTerm, ...] = field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Part, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class ClaimSource(Part, frozen=True):
    claim_name: str = ""


class Volume(Part, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Part | None = None
    empty_dir: Part | None = None


class SpreadConstraint(Part, frozen=True):
    when_unsatisfiable: str = ""
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    max_skew: int = 1
    min_domains: int = 1
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class PodClaim(Part, frozen=True):
    """An entry of a pod's `resourceClaims`, or of its `resourceClaimStatuses`."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Part, frozen=True):
    pod_group_name: str = ""


class PodSpec(Part, frozen=True):
    node_name: str = ""
    scheduler_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    overhead: Quantities = {}
    resources: Resources = Resources()
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] = ()
    host_users: bool = True
    runtime_class_name: str = ""
    preemption_policy: str = ""
    termination_grace_period_seconds: int = 30
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_gates: tuple[Part, ...] = ()
    scheduling_group: SchedulingGroup | None = None


class PodStatus(Part, frozen=True):
    phase: str = ""
    reason: str = ""
    start_time: str | None = None
    conditions: Sequence[Flag] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_active(self) -> bool:
        """Whether it has neither finished nor been deleted."""
        return not self.finished and not self.metadata.deletion_timestamp

    @property
    def is_ready(self) -> bool:
        return any(each.type == "Ready" and each.status == "True" for each in self.status.conditions)


class NodeSpec(Part, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeStatus(Part, frozen=True):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: list[Condition] = []


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class ClaimSpec(Part, frozen=True):
    access_modes: tuple[str, ...] = ()
    volume_name: str = ""


class VolumeClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ScopeRequirement(Part, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Part, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(Part, frozen=True):
    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector | None = None

    @property
    def all_scopes(self) -> list[ScopeRequirement]:
        selector = self.scope_selector or ScopeSelector()
        return [*map(ScopeRequirement, self.scopes), *selector.match_expressions]


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = QuotaSpec()


class BudgetSpec(Part, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Part, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0


class DisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class LeaseSpec(Part, frozen=True):
    holder_identity: str = ""
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()
