"""What the API server lets through, and refuses, where DRA is on."""

import itertools
import json

import pytest
import yaml

from qgpu.model.simulated import SimulatedCard, completed
from qgpu_sandbox.manifests import framework_settings
from qgpu_sandbox.topology import NodePlan, Plan
from tests.support.accounts import kubeconfig_with
from tests.support.builders import CORE, MEMORY, ROOT, member, pod
from tests.support.claims import (
    DRIVER,
    RESOURCE_API,
    SELECTORS,
    claim_pod,
    claimed,
    claiming,
    create_templates,
    selecting,
    selector,
    template,
)
from tests.support.kube import Refused, allocation
from tests.support.sandboxes import Lab, qgpu
from tests.support.waiting import eventually
from tests.support.workloads import events

# Whichever test comes first compiles Kubernetes.
pytestmark = pytest.mark.timeout(3600)

PLAN = Plan([NodePlan("gpu-1", [completed(SimulatedCard(each)) for each in ("t4", "a10", "h100")])])
_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    options = {"kubernetes": framework_settings()["version"], "settings": ["dra.enabled=true"]}
    with Lab.started(tmp_path_factory.mktemp("sandbox"), PLAN, **options) as lab:
        yield lab
        lab.assert_no_tracebacks()


@pytest.fixture
def kube(lab):
    kube = lab.kube()
    kube.enter_namespace(f"test-{next(_numbers)}")
    yield kube
    kube.empty_namespace()


def explain(kube, *arguments, user=None):
    done = qgpu(
        "explain",
        *arguments,
        "-n",
        kube.namespace,
        "-o",
        "json",
        env={"KUBECONFIG": str(user or kube.kubeconfig)},
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_template_becomes_limits(kube):
    create_templates(kube, template("pair", 20, "1Gi", count=2))
    stored = kube.post(kube.path(), claim_pod("p", "pair"))
    assert stored["spec"]["containers"][0]["resources"]["limits"] == {CORE: "40", MEMORY: "2048"}
    assert stored["metadata"]["annotations"] == {"qgpu.io/cards": "2", "qgpu.io/claims": "main=pair/gpu"}
    assert stored["spec"]["schedulerName"] == "qgpu-claim-scheduler"
    with pytest.raises(Refused, match="leave them as they are"):
        kube.patch(f"{kube.path(name='p')}/status", {"metadata": {"annotations": {"qgpu.io/claims": None}}})


def test_the_examples_run_without_a_warning_and_can_be_applied_again(kube):
    for _ in range(2):
        assert kube.kubectl("apply", "-f", ROOT / "examples/dra/large-cards.yaml").stderr == ""
        kube.kubectl("wait", "job/large-cards", "--for=condition=Complete", "--timeout=60s")
        assert kube.kubectl("apply", "-f", ROOT / "examples/dra/share.yaml").stderr == ""
        kube.running("share")
    (worker,) = kube.pods(labelSelector="job-name").values()
    assert [each["index"] for each in allocation(worker)["main"]] == [1, 2]


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"memory": 4096}, "means 4096 bytes; write 4096Mi"),
        ({"core": "0.2"}, "whole percent of each card; write 20"),
        ({"core": 150}, "a count for several cards"),
        ({"capacity": {"requests": {"gpu.qgpu.io/mem": "1Gi"}}}, "write memory"),
        ({"allocationMode": "All"}, "write count"),
        (selecting("{a}.productName == 'T4'"), "which no card has"),
    ],
)
def test_a_form_that_cannot_be_honoured_is_refused_at_apply(kube, asked, said):
    assert said in kube.kubectl("apply", "-f-", stdin=template("t", **asked), check=False).stderr


def test_a_workloads_settings_are_in_place_if_its_claim_is_qgpus(kube):
    create_templates(kube, template("t"), template("nic", device_class="nics"))
    kube.post(f"{RESOURCE_API}/deviceclasses", {"metadata": {"name": "nics"}, "spec": {}})

    def warnings(name):
        written = {
            "metadata": {"annotations": {"qgpu.io/gang-size": "2"}},
            "spec": {**claiming(name), "restartPolicy": "Never"},
        }
        spec = {"parallelism": 2, "completions": 2, "template": written}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec}
        return kube.kubectl("create", "--dry-run=server", "-f-", stdin=job).stderr

    assert warnings("t") == ""
    assert "has no effect" in warnings("nic")


def test_a_claim_must_come_from_a_template(kube):
    claim = {"metadata": {"name": "mine"}, "spec": template("t")["spec"]["spec"]}
    with pytest.raises(Refused, match="write a ResourceClaimTemplate"):
        kube.post(f"{RESOURCE_API}/namespaces/{kube.namespace}/resourceclaims", claim)


def test_selectors_take_the_cards_that_kubernetes_own_cel_takes(kube):
    """Its allocator gets a copy of the slice under another driver's name, and is asked for all that match."""
    stock, slices = "stock.example.com", f"{RESOURCE_API}/resourceslices"
    (ours,) = eventually(lambda: kube.items(slices))
    kube.post(slices, {"metadata": {"name": stock}, "spec": {**ours["spec"], "driver": stock}})
    of_stock = {"selectors": [{"cel": {"expression": f"device.driver == '{stock}'"}}]}
    kube.post(f"{RESOURCE_API}/deviceclasses", {"metadata": {"name": stock}, "spec": of_stock})
    indexes = {each["name"]: each["attributes"]["index"]["int"] for each in ours["spec"]["devices"]}
    for number, (written, expected) in enumerate(SELECTORS.items()):
        theirs = [
            {"cel": {"expression": f"device.driver == '{stock}'"}},
            {"cel": {"expression": selector(written).replace(DRIVER, stock)}},
        ]
        create_templates(
            kube,
            template(f"ours-{number}", 1, "256Mi", count=len(expected), **selecting(written)),
            template(
                f"stock-{number}", 1, "256Mi", device_class=stock, allocationMode="All", selectors=theirs
            ),
        )
        kube.create(*(claim_pod(name, name) for name in (f"ours-{number}", f"stock-{number}")))
    kube.all_running(kube.pods())
    taken = {
        each["metadata"]["ownerReferences"][0]["name"]: sorted(
            indexes[result["device"]] for result in each["status"]["allocation"]["devices"]["results"]
        )
        for each in kube.items(f"{RESOURCE_API}/namespaces/{kube.namespace}/resourceclaims")
    }
    for side in ("stock", "ours"):
        assert [taken[f"{side}-{number}"] for number in range(len(SELECTORS))] == list(SELECTORS.values())


def test_a_class_of_ones_own_can_select_by_uuid(kube):
    uuid = kube.gpus()["gpu-1/1"]["spec"]["uuid"]
    spec = selecting(f"device.driver == '{DRIVER}'", f"{{a}}.uuid == '{uuid}'")
    kube.post(f"{RESOURCE_API}/deviceclasses", {"metadata": {"name": "second"}, "spec": spec})
    create_templates(
        kube, template("t", device_class="second"), template("no", **selecting("{a}.index == 9"))
    )
    assert kube.run(claim_pod("p", "t")) == "gpu-1/1"
    kube.create(claim_pod("never", "no"))
    kube.pending("never", "its claim's selectors accept none of the cards")


def test_a_controllers_pod_waits_for_its_device_class(kube):
    create_templates(kube, template("t", 20, "1Gi", device_class="late"))
    owned = claim_pod("owned", "t")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
    owned["metadata"]["ownerReferences"] = [owner]
    with pytest.raises(Refused, match="DeviceClass 'late' does not exist"):
        kube.post(kube.path(), owned, dryRun="All")
    assert "DeviceClass 'late'" in kube.kubectl("create", "-f-", stdin=claim_pod("bare", "t")).stderr
    spec = selecting(f"device.driver == '{DRIVER}'")
    kube.post(f"{RESOURCE_API}/deviceclasses", {"metadata": {"name": "late"}, "spec": spec})
    assert kube.post(kube.path(), owned, dryRun="All")["spec"]["schedulerName"] == "qgpu-claim-scheduler"
    assert "came before its ResourceClaimTemplate or DeviceClass" in explain(kube, "bare")["message"]


def test_a_pod_with_a_claim_follows_a_translated_pod_group(kube):
    create_templates(kube, template("t"))
    kube.kubectl("label", "namespace", kube.namespace, "qgpu.io/translate=true")
    grouped = claim_pod("p", "t", labels={"scheduling.x-k8s.io/pod-group": "g"})

    def annotations(manifest):
        return kube.post(kube.path(), manifest, dryRun="All")["metadata"].get("annotations", {})

    eventually(lambda: annotations(grouped).get("qgpu.io/follows-pod-group") == "true")
    create_templates(kube, template("nic", device_class="nic.example.com"))
    grouped["spec"] |= claiming("nic")
    assert annotations(grouped) == {}


def test_explain_says_why_a_claim_is_not_created(kube):
    create_templates(kube, template("t"))
    kube.kubectl("create", "quota", "gpu", f"--hard={DRIVER}.deviceclass.resource.k8s.io/devices=0")
    kube.create(claim_pod("p", "t"))
    eventually(lambda: events(kube, "FailedResourceClaimCreation"))
    assert "quota: gpu" in explain(kube, "p")["message"]


def test_only_qgpu_allocates_its_cards_and_only_one_pod_uses_a_claim(kube):
    def own_claim(name):
        path = f"{RESOURCE_API}/namespaces/{kube.namespace}/resourceclaims"
        (found,) = [each for each in kube.items(path) if each["metadata"]["name"].startswith(name)]
        return found, f"{path}/{found['metadata']['name']}/status"

    kube.create(claim_pod("early", "t"))
    create_templates(kube, template("t", 20, "1Gi"))
    kube.pending("early", "only qGPU allocates the cards")
    assert claimed(own_claim("early")[0]) == {}

    kube.run(claim_pod("owner", "t"))
    claim, status = own_claim("owner")
    users = [*claim["status"]["reservedFor"], {"resource": "pods", "name": "other", "uid": "other"}]
    with pytest.raises(Refused, match="serves only the pod that it was made for"):
        kube.patch(status, {"status": {"reservedFor": users}})


def test_with_the_operator_down_only_qgpus_claims_are_stopped(kube, lab):
    create_templates(kube, template("ours"))
    with lab.stopped("operator"):
        create_templates(
            kube, template("nic", device_class="nic.example.com"), template("bytes", memory=4096)
        )
        kube.create(claim_pod("other", "nic"), pod("plain"))

        def is_refused():
            with pytest.raises(Refused, match="qGPU's operator did not answer"):
                kube.post(kube.path(), claim_pod("p", "ours"), dryRun="All")
            return True

        eventually(is_refused)
    lab.wait()
    with pytest.raises(Refused, match="write 4096Mi"):
        kube.create(claim_pod("late", "bytes"))


def test_explain_reads_templates_in_the_cluster_and_in_the_manifests(kube, tmp_path):
    create_templates(kube, template("stored", count=4), template("classy", 1, "1Gi", device_class="new"))
    of_cards = selecting(f"device.driver == '{DRIVER}'")
    manifests = [
        {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "DeviceClass",
            "metadata": {"name": "new"},
            "spec": of_cards,
        },
        claim_pod("classy", "classy"),
        template("planned", **selecting("{a}.index > 0")),
        template("bytes", memory=4096),
        *(member("gang", index, 2, **claiming("planned")) for index in range(2)),
        *(claim_pod(name, name) for name in ("planned", "stored", "bytes", "missing")),
    ]
    (tmp_path / "m.yaml").write_text(yaml.safe_dump_all(manifests))
    assert {each["name"]: each.get("reason") for each in explain(kube, "-f", tmp_path / "m.yaml")} == {
        "classy": "",
        "gang-0": "",
        "gang-1": "",
        "planned": "full",
        "stored": "can never fit",
        "bytes": "admission",
        "missing": "admission",
    }
    kube.create(claim_pod("waits", "stored"))
    kube.pending("waits", "can never fit")
    assert "a claim with count: 3" in json.dumps(explain(kube, "waits")["fixes"])


def test_explain_reads_all_of_a_tenants_templates_though_not_their_classes(kube, tmp_path):
    create_templates(kube, template("nic", device_class="hidden"), template("share", 20, "1Gi"))
    manifests = [template("disk", device_class="hidden"), claim_pod("p", "nic", "share", "disk")]
    (tmp_path / "m.yaml").write_text(yaml.safe_dump_all(manifests))
    tenant = kubeconfig_with(kube, tmp_path, "tenant", namespace_role="edit")
    (result,) = explain(kube, "-f", tmp_path / "m.yaml", user=tenant)
    assert result["request"]
    assert "You may not read DeviceClass hidden" in " ".join(result["notes"])
