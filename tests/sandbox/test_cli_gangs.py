"""What admission and the commands say of gangs, foreign PodGroups and the services' policies."""

import json

import pytest
import yaml

from qgpu.model.errors import QGPUError
from qgpu.model.simulated import SimulatedCard, completed
from qgpu_sandbox.topology import NodePlan, Plan
from tests.support.accounts import kubeconfig_with
from tests.support.builders import CORE, MEMORY, member, on_node, pod
from tests.support.dialects import GPU, foreign
from tests.support.explaining import deployment, explain, gate, qgpu, rehearse
from tests.support.kube import POLICIES, Refused
from tests.support.waiting import becomes, eventually
from tests.support.workloads import MOVABLE, apart_from, deploy, job, priority, quota

PLAN = Plan([NodePlan(name, [completed(SimulatedCard(name))] * 2) for name in ("h100", "t4")])
SIZE, GANG = "qgpu.io/gang-size", "waiting for gang"
COSCHEDULING, VOLCANO = "scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"


@pytest.fixture(autouse=True)
def _no_policy_left(kube):
    yield
    kube.delete(POLICIES, labelSelector="test=true")


@pytest.fixture
def other(kube, lab):
    """Another team."""
    other = lab.kube()
    other.enter_namespace(f"{kube.namespace}-other")
    yield other
    other.empty_namespace(alone=False)


def set_policy(kube, **spec):
    """Returns the warnings."""
    selector = {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}}
    metadata = {"name": kube.namespace, "labels": {"test": "true"}}
    body = {"apiVersion": "qgpu.io/v1alpha1", "kind": "SchedulingPolicy", "metadata": metadata}
    done = kube.kubectl("apply", "-f", "-", stdin={**body, "spec": {"namespaceSelector": selector, **spec}})
    kube.policy_in_force(kube.namespace)
    return done.stderr


def template(core, size=None, annotations=None, **fields):
    made = pod("", core, annotations=({SIZE: str(size)} if size else {}) | (annotations or {}), **fields)
    del made["metadata"]["name"]
    return {"metadata": made["metadata"], "spec": {**made["spec"], "restartPolicy": "Never"}}


def thing(version, kind, name, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def a_job(name, pods, made):
    return thing("batch/v1", "Job", name, parallelism=pods, template=made)


def in_group(version, group):
    if version == VOLCANO:
        return {"annotations": {"scheduling.k8s.io/group-name": group}, "schedulerName": "volcano"}
    return {
        "labels": {"scheduling.x-k8s.io/pod-group": group},
        "schedulerName": "scheduler-plugins-scheduler",
    }


def install_pod_groups(kube, version):
    group, name = version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = thing(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"podgroups.{group}",
        group=group,
        scope="Namespaced",
        names={"kind": "PodGroup", "plural": "podgroups"},
        versions=[{"name": name, "served": True, "storage": True, "schema": schema}],
    )
    definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
    kube.kubectl("apply", "-f", "-", stdin=definition)
    kube.kubectl("wait", f"crd/podgroups.{group}", "--for=condition=Established")


def fixes(answer):
    return " ".join(fix["message"] for fix in answer["fixes"])


def counts(answer):
    return [answer["gang"][key] for key in ("size", "existing", "placed", "fitting", "short")]


def drain(kube, *arguments):
    return qgpu(kube, "drain", *arguments, config=kube.kubeconfig)


def running(kube):
    return sorted(name for name, phase in kube.phases().items() if phase == "Running")


@pytest.mark.parametrize("version", [COSCHEDULING, VOLCANO])
def test_two_foreign_groups_that_arrive_in_turns_do_not_block_each_other(kube, version, tmp_path):
    """Each has a launcher with no GPU, which counts towards minMember and names a missing scheduler."""
    install_pod_groups(kube, version)
    said = kube.kubectl("apply", "-f-", "--dry-run=server", stdin=pod("p", 200, **in_group(version, "a")))
    assert "is not honoured" in said.stderr
    kube.enter_namespace(f"{kube.namespace}-on", {"qgpu.io/translate": "true"})
    said = kube.kubectl(
        "apply", "-f-", "--dry-run=server", stdin=a_job("j", 2, template(200, **in_group(version, "a")))
    )
    assert (said.stderr.count("qGPU:"), "is translated to a gang" in said.stderr) == (1, True)

    pods = {f"{g}-0": pod(f"{g}-0", 200, **in_group(version, g)) for g in "ab"}
    pods |= {f"{g}-launcher": pod(f"{g}-launcher", **in_group(version, g)) for g in "ab"}
    for group in "ab":
        pods[f"{group}-1"] = foreign({GPU: 2}, **in_group(version, group))
        pods[f"{group}-1"]["metadata"]["name"] = f"{group}-1"
    groups = [thing(version, "PodGroup", name, minMember=3) for name in "ab"]
    planned = rehearse(kube, *groups, *pods.values())
    assert {each["name"]: each["verdict"] for each in planned if each["gang"]} == {
        **dict.fromkeys(("a-0", "a-1"), "fits"),
        **dict.fromkeys(("b-0", "b-1"), "does not fit"),
    }
    assert "does not exist" in rehearse(kube, pods["a-0"])[0]["message"]

    kube.create(pods["a-0"], pods["b-0"])
    kube.pending("a-0", f"PodGroup a of {version.split('/')[0]} does not exist")
    assert "does not exist" in explain(kube, "a-0")["message"]
    path = f"/apis/{version}/namespaces/{kube.namespace}/podgroups"
    kube.post(path, thing(version, "PodGroup", "a", minMember=1_000_000))
    kube.pending("a-0", "split the job")
    kube.delete(f"{path}/a")
    for group in groups:
        kube.post(path, group)
    for names in (("a-launcher", "b-launcher", "a-1"), ("b-1",)):
        kube.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(pods[name] for name in names))
        kube.all_running(["a-0", "a-1", "a-launcher", "b-launcher"])
    kube.pending("b-1", "PodGroup b needs 2 pods together; 2 exist, and 0 fit")
    assert running(kube) == ["a-0", "a-1", "a-launcher", "b-launcher"]
    viewer = kubeconfig_with(kube, tmp_path, "viewer", cluster_role="qgpu-viewer")
    assert counts(explain(kube, "b-1", config=viewer)) == [2, 2, 0, 0, 2]
    tenant = kubeconfig_with(kube, tmp_path, "tenant", namespace_role="edit")
    assert "2 exist, and 0 fit" in explain(kube, "b-1", config=tenant)["schedulerMessage"]

    kube.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(pods[name] for name in ("a-launcher", "a-1")))
    for name in ("a-0", "a-1"):
        kube.remove(name, force=True)
    kube.all_running(["b-0", "b-1"])


def test_a_waiting_gang_is_explained_to_an_administrator_and_to_a_tenant(kube, tmp_path):
    with pytest.raises(Refused, match="one value of the label"):
        kube.create(pod("alone", 100, annotations={SIZE: "2"}))
    said = kube.kubectl("apply", "-f-", "--dry-run=server", stdin=a_job("j", 3, template(100, 4))).stderr
    assert (said.count("qGPU:"), "would never start, because parallelism is 3" in said) == (1, True)

    tenant = kubeconfig_with(kube, tmp_path, "tenant", namespace_role="edit")
    kube.run(pod("low", 10))
    job(kube, pod("train", 100, annotations={SIZE: "4"}, **priority(kube, 100)), parallelism=3)
    becomes(lambda: len(kube.pods()), 4)
    for config in (None, tenant):
        answer = explain(kube, "job/train", config=config)
        assert (answer["reason"], counts(answer)) == (GANG, [4, 3, 0, None, None])
        assert "Add 1 more member" in fixes(answer)

    kube.patch(f"/apis/batch/v1/namespaces/{kube.namespace}/jobs/train", {"spec": {"parallelism": 4}})
    becomes(lambda: len(kube.pods()), 5)
    for name in kube.pods().keys() - {"low"}:
        kube.pending(name, "4 exist, and 3 fit")
    answer = explain(kube, "job/train")
    assert (answer["reason"], counts(answer)) == (GANG, [4, 4, 0, 3, 1])
    assert answer["closest"][0]["holders"][0]["pod"] == "low"
    assert f"lower {SIZE} to 3" in fixes(answer)
    assert not any("moves" in fix for fix in answer["fixes"])
    assert "preempt" not in " ".join(answer["notes"])
    seen = explain(kube, "job/train", config=tenant)
    assert (counts(seen), seen["closest"]) == ([4, 4, 0, None, None], [])
    for config in (None, tenant):
        assert qgpu(kube, "status", config=config).stdout.count("and 3 more of its gang") == 1
    assert [each["gang"] for each in json.loads(qgpu(kube, "status", "-ojson").stdout)["pending"]] == [
        "train"
    ] * 4

    kube.remove("low", force=True)
    becomes(lambda: len(running(kube)), 4)
    kube.create(pod("loose", 100, **in_group(COSCHEDULING, "g")))
    assert "PodGroup g is not honoured" in " ".join(explain(kube, "loose")["notes"])
    stored = kube.kubectl("get", "job/train", "-ojson").stdout
    assert gate(kube, json.loads(stored)) == (0, "fits")


def test_a_manifests_gang_fits_whole_or_not_at_all(kube):
    def outcome(*manifests):
        return [(each["verdict"], each["reason"], each["fitting"]) for each in rehearse(kube, *manifests)]

    none, labelled = ("does not fit", GANG, 0), {"labels": {"qgpu.io/gang": "g"}}
    large, small = a_job("large", 5, template(100, 5)), a_job("small", 4, template(100, 4))
    assert outcome(large, small) == [none, ("fits", "", 4)]
    (answer,) = rehearse(kube, large)
    assert counts(answer) == [5, 5, 0, 4, 1]
    assert "Waiting for other pods will not help" in fixes(answer)
    assert outcome(a_job("few", 3, template(100, 4))) == [none]
    assert outcome(a_job("spare", 6, template(100, 2))) == [("does not fit", "full", 4)]
    apart = template(10, 3, labels={"app": "a"}, **apart_from("a"))
    assert outcome(a_job("apart", 3, apart)) == [none]

    def pytorch(workers):
        made = template(100, workers + 1)
        roles = {"Master": {"template": made}, "Worker": {"replicas": workers, "template": made}}
        return thing("kubeflow.org/v1", "PyTorchJob", "torch", pytorchReplicaSpecs=roles)

    assert outcome(pytorch(4)) == [none, none]
    assert outcome(pytorch(3)) == [("fits", "", 1), ("fits", "", 3)]
    jobs = [
        {"name": "w", "replicas": 2, "template": {"spec": {"parallelism": 3, "template": template(100, 3)}}}
    ]
    assert outcome(thing("jobset.x-k8s.io/v1alpha2", "JobSet", "set", replicatedJobs=jobs)) == [
        ("does not fit", GANG, 3)
    ]
    group = {"size": 5, "workerTemplate": template(100, 5, **labelled)}
    assert (
        outcome(thing("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "l", leaderWorkerTemplate=group))
        == [none] * 2
    )
    # Placed one by one, the first would take the only node of the second.
    free, tied = member("g", 0, 2, 200), member("g", 1, 2, 100, **on_node("h100"))
    assert [each["cards"][0]["card"] for each in rehearse(kube, free, tied)] == ["t4/0", "h100/0"]

    serving = pod("web", 10, annotations={SIZE: "4"})
    assert outcome(deployment("ordered", 4, serving, "StatefulSet")) == [none]
    deploy(kube, serving, 4)
    assert outcome(deployment("web", 6, serving)) == [("fits", "", 6)]
    changed = deployment("web", 4, pod("web", 11, annotations={SIZE: "4"}))
    assert outcome(changed) == [("does not fit", "rollout", 0)]
    changed["spec"]["strategy"] = {"type": "Recreate"}
    assert outcome(changed) == [("fits", "", 4)]

    quota(kube, {CORE: 140})
    assert outcome(a_job("declared", 3, template(50, 3))) == [("does not fit", "quota", 0)]
    assert outcome(foreign({GPU: 1})) == [("does not fit", "can never fit", 0)]


def test_explain_and_drain_know_the_services_policies(kube, other):
    assert "no card matches" in set_policy(kube, preferModels=["L4", "T4"], replicaSpread="card")
    web = deployment("web", 2, pod("web", 40, **on_node("t4")))
    first, second = rehearse(kube, web, pod("whole", 100, **on_node("t4")))
    assert (first["verdict"], second["reason"]) == ("fits", "fragmented")
    assert rehearse(kube, pod("p", 10))[0]["cards"][0]["card"] == "t4/0"

    assert other.run(pod("theirs", 10, **on_node("t4"))) == "t4/0"
    assert set_policy(kube, models=["T4"], shareWith="namespace") == ""
    assert deploy(kube, pod("own", 60, annotations=MOVABLE)) == ["t4/1"]
    kube.create(pod("waits", 60))
    kube.pending("waits", "shareWith keeps it off")
    for answer in (explain(kube, "waits"), *rehearse(kube, pod("planned", 60))):
        assert "shareWith keeps it off" in answer["message"]
        assert "SchedulingPolicy; h100/0 has room" in fixes(answer)
        assert "both namespaces; t4/0 has room" in fixes(answer)
        assert "qgpu-core: 40" in fixes(answer)
    assert json.loads(qgpu(kube, "defrag", "-ojson").stdout)["moves"] == []
    assert "no other card has room" in drain(kube, "t4/1", "--dry-run").stdout


def test_drain_and_defrag_leave_a_member_alone(kube):
    members = pod(
        "g", 20, annotations={SIZE: "2", "qgpu.io/replica-spread": "card", **MOVABLE}, **on_node("t4")
    )
    assert deploy(kube, members, 2) == ["t4/0", "t4/1"]
    report = json.loads(qgpu(kube, "defrag", "-ojson").stdout)
    assert report["moves"] == []
    assert [each["reason"].startswith("is a member of gang g-") for each in report["skipped"]] == [True] * 2
    with pytest.raises(QGPUError, match=r"is a member of gang g-.*--force"):
        drain(kube, "t4/0")
    assert "t4 has room" in drain(kube, "t4/0", "--force", "--dry-run").stdout


def test_room_that_is_kept_for_a_long_wait_is_explained_and_shown(kube):
    set_policy(kube, reserveAfterSeconds=1, models=["T4"])
    assert kube.run(pod("a", 100)) == "t4/0"
    kube.create(pod("large", 200))
    report = lambda: json.loads(qgpu(kube, "status", "-ojson").stdout)  # noqa: E731
    (kept,) = eventually(lambda: report()["longWaits"])
    assert (kept["policy"], kept["pods"], kept["nodes"]) == (kube.namespace, ["large"], ["t4"])
    assert [(card["allocated"]["core"], card["held"]["core"]) for card in report()["nodes"][1]["cards"]] == [
        (100, 100),
        (0, 100),
    ]
    assert "keeps room on t4 for a long wait" in qgpu(kube, "status").stdout

    answer = explain(kube, "large")
    assert answer["reason"] == "making room"
    assert f"on t4, which {kube.namespace}/a must still leave" in fixes(answer)
    kube.create(pod("small", 100))
    kube.pending("small", "waited longer")
    for answer in (explain(kube, "small"), *rehearse(kube, a_job("gang", 2, template(50, 2)))):
        assert f"for a long wait, of {kube.namespace}/large" in answer["blockers"][0]["message"]
    important = priority(kube, 100, "Never")
    for manifest in (pod("important", 100, **important), a_job("gang", 2, template(50, 2, **important))):
        assert gate(kube, manifest) == (0, "fits")


def test_doctor_judges_quotas_in_a_translated_namespace(kube):
    def reasons():
        checks = json.loads(qgpu(kube, "doctor", "--wait=0", "-ojson").stdout)["checks"]
        (check,) = (each for each in checks if each["name"] == "quotas")
        return [each["reason"] for each in check["findings"] if f" {kube.namespace}/" in each["subject"]]

    quota(kube, {GPU: 4}, "old")
    assert reasons() == []
    kube.patch(
        f"/api/v1/namespaces/{kube.namespace}", {"metadata": {"labels": {"qgpu.io/translate": "true"}}}
    )
    quota(kube, {MEMORY: 20000})
    set_policy(kube, models=["H100"])
    kube.create(foreign({GPU: 1}))
    assert reasons() == ["PodsWaitOnQuota", "MistakenResourceQuota"]
