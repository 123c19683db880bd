"""Every file in examples/, and what kubectl and qgpu show of the result."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from qgpu_sandbox.topology import from_file
from tests.support.builders import CORE, MEMORY, ROOT, on_node, pod
from tests.support.kube import NODES, POLICIES, allocation
from tests.support.sandboxes import QGPU, kubernetes_bin, qgpu
from tests.support.waiting import becomes, eventually

EXAMPLES = ROOT / "examples"
PLAN = from_file(EXAMPLES / "mixed-cluster.json")
WAIT_FOR = {"Pod": "Ready", "Deployment": "Available", "Job": "Complete", "SchedulingPolicy": "Active"}


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_example_runs_without_a_warning(kube, example):
    manifest = yaml.safe_load(example.read_text())
    assert kube.kubectl("apply", "-f", example).stderr == ""
    kube.kubectl("wait", "-f", example, f"--for=condition={WAIT_FOR[manifest['kind']]}", "--timeout=60s")
    if manifest["kind"] == "SchedulingPolicy":
        kube.delete(f"{POLICIES}/{manifest['metadata']['name']}")
    else:
        assert all(allocation(each) for each in kube.pods().values())


def test_what_the_comments_in_the_examples_say(kube):
    kube.kubectl("apply", "-f", EXAMPLES / "several-containers.yaml")
    becomes(lambda: list(kube.core_in_status().values()), [60])
    kube.kubectl("apply", "-f", EXAMPLES / "highly-available.yaml")
    replicas = lambda: kube.pods(labelSelector="app=available").values()  # noqa: E731
    becomes(lambda: sorted(each["spec"].get("nodeName", "") for each in replicas()), ["large", "small"])


def test_eight_cards_of_141_gb(kube):
    allocatable = kube.get(f"{NODES}/large")["status"]["allocatable"]
    assert (allocatable[CORE], allocatable[MEMORY]) == ("800", str(8 * 143771))
    assert kube.run(pod("all", 800, 1000000)) == "large/0,1,2,3,4,5,6,7"


def test_cards_of_different_sizes(kube):
    assert kube.run(pod("too-big-for-the-t4", 10, 20000, **on_node("small"))) == "small/1"
    kube.run(pod("percent", 33, annotations={"qgpu.io/models": " t4 , a100"}))
    (grant,) = allocation(kube.pod("percent"))["main"]
    assert (grant["index"], grant["memoryMiB"]) == (0, 5068)


def test_the_allocation_annotation(kube):
    kube.kubectl("apply", "-f", EXAMPLES / "share.yaml")
    stored = json.loads(kube.running("test-qgpu")["metadata"]["annotations"]["qgpu.io/allocation"])
    uuid = kube.gpus()["small/0"]["spec"]["uuid"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", stored.pop("boundAt"))
    assert stored == {
        "version": 1,
        "containers": {"test1": [{"uuid": uuid, "index": 0, "core": 20, "memoryMiB": 256}]},
    }
    assert kube.gpus()["small/0"]["metadata"]["name"] == f"small-{uuid[4:12]}"


def test_kubectl_get_describe_and_explain(kube):
    kube.kubectl("apply", "-f", EXAMPLES / "share.yaml")
    becomes(kube.core_in_status, {"small/0": 20})
    table = kube.kubectl("get", "gpus").stdout
    assert re.search(r"NODE +INDEX +MODEL +CORE +MEMORY-MIB +PODS +HEALTH", table)
    assert re.search(r"small +0 +Tesla T4 +20/100 +256/15360 +1 +Healthy", table)
    described = kube.kubectl("describe", "gpu", kube.gpus()["small/0"]["metadata"]["name"]).stdout
    assert re.search(
        rf"Container: +test1\n.*Namespace: +{kube.namespace}\n +Pod: +test-qgpu", described, re.S
    )
    eventually(lambda: "cordon" in kube.kubectl("explain", "gpu.spec.unschedulable").stdout)


def test_status(kube, lab):
    kube.kubectl("apply", "-f", EXAMPLES / "share.yaml")
    kube.running("test-qgpu")
    kube.create(pod("waiting", 900))
    kube.pending("waiting", "can never fit")
    env = {"KUBECONFIG": lab.kubeconfig}

    table = qgpu("status", env=env).stdout
    assert re.search(
        rf"small/0 +Tesla T4 +██░{{8}} +20/100 +█░{{9}} +256/15360 +{kube.namespace}/test-qgpu/test1", table
    )
    assert "Whole cards free: 9 of 10" in table
    assert "10 of the cards are simulated" in table
    assert "no-cards: The driver finds no card" in table
    assert re.search("Pending .*/waiting: .*can never fit", table)
    assert "\x1b" not in table

    as_json = json.loads(qgpu("--context", "qgpu-sandbox", "status", "-o", "json", env=env).stdout)
    as_plugin = qgpu("status", "-o", "yaml", env=env, program=QGPU.with_name("kubectl-qgpu"))
    assert yaml.safe_load(as_plugin.stdout) == as_json
    card = as_json["nodes"][2]["cards"][0]
    assert (card["allocated"], card["holders"][0]["pod"]) == ({"core": 20, "memoryMiB": 256}, "test-qgpu")

    elsewhere = json.loads(qgpu("status", "-n", "other", "-o", "json", env=env).stdout)
    assert elsewhere["nodes"][2]["cards"][0] == {**card, "holders": []}
    assert elsewhere["pending"] == []


def test_status_without_permission(kube, lab, tmp_path):
    token = kube.post(kube.path("serviceaccounts", "default") + "/token", {"spec": {}})["status"]["token"]
    config = yaml.safe_load(lab.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    refused = qgpu("status", "--kubeconfig", tmp_path / "config")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "qgpu-viewer" in refused.stderr
    account = f"--serviceaccount={kube.namespace}:default"
    kube.kubectl("create", "clusterrolebinding", "viewer", "--clusterrole=qgpu-viewer", account)
    eventually(lambda: qgpu("status", "--kubeconfig", tmp_path / "config").returncode == 0)


def test_the_demo():
    kubernetes_bin()
    done = subprocess.run([sys.executable, EXAMPLES / "demo.py"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    first, spread, binpack = re.split(r"\n[23]\. ", done.stdout)
    assert re.search(r"test-qgpu +test1 +gpu-1/\d +GPU-\w+ +20 +256", first)
    assert re.search(r"whole-card +train +gpu-1/\d +GPU-\w+ +100 +15360", first)
    assert re.search(r"fragmented.*whole-card +0/1 +Pending", spread, re.S)
    assert re.search(r"whole-card +1/1 +Running.*make demo KEEP=1", binpack, re.S)
