"""The plugin as a DRA driver, against a real API server and the sandbox's kubelet."""

import asyncio
import contextlib
import itertools
import json

import pytest

from qgpu.kube.client import Api
from qgpu.kubelet import dra_pb2, dra_pb2_grpc
from qgpu.kubelet.sockets import DRA_SOCKET, connect
from qgpu_operator.uninstall import delete_slices
from qgpu_sandbox.manifests import framework_settings
from qgpu_sandbox.topology import uniform
from tests.support.builders import pod
from tests.support.claims import CLAIMS, DRIVER, RESOURCE_API, claim_pod, create_templates, template
from tests.support.kube import NODES, Refused
from tests.support.sandboxes import Lab, qgpu
from tests.support.waiting import becomes, eventually

pytestmark = pytest.mark.timeout(3600)

SLICES = f"{RESOURCE_API}/resourceslices"
PUBLISHED = "published the ResourceSlice"
_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    options = {"kubernetes": framework_settings()["version"], "settings": ["dra.enabled=true"]}
    with Lab.started(tmp_path_factory.mktemp("sandbox"), uniform(2, 2, "T4"), **options) as lab:
        yield lab
        lab.assert_no_tracebacks()


@pytest.fixture
def kube(lab):
    kube = lab.kube()
    kube.enter_namespace(f"test-{next(_numbers)}")
    yield kube
    kube.empty_namespace()


def slice_of(kube, node="gpu-1"):
    (found,) = kube.items(SLICES, fieldSelector=f"spec.nodeName={node},spec.driver={DRIVER}") or [None]
    assert found, f"{node} has no slice"
    return found


def taints(kube):
    return [
        [(each["key"], each["effect"]) for each in device.get("taints", [])]
        for device in slice_of(kube)["spec"]["devices"]
    ]


def generation(kube):
    return slice_of(kube)["spec"]["pool"]["generation"]


def test_the_slice_follows_the_cards_and_is_written_only_when_they_change(lab, kube):
    first, uuid = slice_of(kube), kube.gpus()["gpu-1/1"]["spec"]["uuid"]
    assert first["metadata"]["ownerReferences"][0]["uid"] == kube.get(f"{NODES}/gpu-1")["metadata"]["uid"]
    assert first["spec"]["devices"][1] == {
        "name": uuid.lower(),
        "allowMultipleAllocations": True,
        "attributes": {"uuid": {"string": uuid}, "model": {"string": "Tesla T4"}, "index": {"int": 1}},
        "capacity": {
            "core": {"value": "100", "requestPolicy": {"default": "100"}},
            "memory": {"value": "15Gi", "requestPolicy": {"default": "15Gi"}},
        },
    }
    lab.kill_and_restart("plugin")
    kube.run(pod("busy", 20))
    assert slice_of(kube) == first

    start = generation(kube)
    kube.cordon("gpu-1/0")
    becomes(lambda: taints(kube), [[("qgpu.io/cordoned", "NoSchedule")], []])
    with lab.editing_cards("gpu-1") as cards:
        cards[1]["lost"] = True
    becomes(lambda: taints(kube)[1], [("qgpu.io/unhealthy", "NoSchedule")])
    assert generation(kube) == start + 2
    kube.cordon("gpu-1/0", False)
    with lab.editing_cards("gpu-1") as cards:
        del cards[1]["lost"]
    becomes(lambda: taints(kube), [[], []])

    async def uninstall():
        async with Api(lab.kubeconfig) as api:
            await delete_slices(api)

    for disturb in (
        lambda: kube.patch(f"{SLICES}/{first['metadata']['name']}", {"spec": {"devices": []}}),
        lambda: asyncio.run(uninstall()),
        lambda: lab.kill_and_restart("kubelet"),
    ):
        last = generation(kube)
        disturb()
        becomes(lambda: generation(kube), last + 1)
        assert slice_of(kube)["spec"]["devices"] == first["spec"]["devices"]


def test_a_plugin_may_write_only_its_own_slice(lab, kube):
    plugin = kube.with_token((lab.node_dir("gpu-1") / "token").read_text())
    own, other = slice_of(kube), slice_of(kube, "gpu-2")
    assert plugin.call("PATCH", f"{SLICES}/gpu-1-{DRIVER}", {}, "application/merge-patch+json").ok
    with pytest.raises(Refused, match="only qGPU's ResourceSlice of the node"):
        plugin.patch(f"{SLICES}/{other['metadata']['name']}", {"spec": {"devices": []}})
    for spec in (other["spec"], own["spec"], own["spec"] | {"driver": "nic.example.com"}):
        with pytest.raises(Refused, match="only qGPU's ResourceSlice of the node"):
            plugin.post(SLICES, {"metadata": {"name": f"gpu-3-{DRIVER}"}, "spec": spec})


def test_doctor_finds_a_slice_that_is_missing_or_stale(lab, kube):
    def findings():
        report = qgpu("doctor", "--wait=0", "-o", "json", env={"KUBECONFIG": lab.kubeconfig}).stdout
        return {
            each["subject"]: each["reason"]
            for check in json.loads(report)["checks"]
            for each in check["findings"]
            if "Slice" in each["reason"]
        }

    assert findings() == {}
    with lab.paused("plugin-gpu-1", "plugin-gpu-2"):
        kube.delete(f"{SLICES}/gpu-1-{DRIVER}")
        kube.patch(f"{SLICES}/gpu-2-{DRIVER}", {"spec": {"devices": []}})
        assert findings() == {"node gpu-1": "NoResourceSlice", "node gpu-2": "StaleResourceSlice"}
    eventually(lambda: slice_of(kube) and slice_of(kube, "gpu-2")["spec"].get("devices"))


def prepare(lab, node, claim):
    async def call():
        async with connect(DRA_SOCKET) as channel:
            asked = dra_pb2.Claim(**{key: claim["metadata"][key] for key in ("namespace", "name", "uid")})
            request = dra_pb2.NodePrepareResourcesRequest(claims=[asked])
            return (await dra_pb2_grpc.DRAPluginStub(channel).NodePrepareResources(request)).claims[asked.uid]

    with contextlib.chdir(lab.node_dir(node)):  # A socket's path may have only about 100 bytes.
        return asyncio.run(call())


def test_a_claim_is_prepared_before_its_pod_runs_and_unprepared_before_it_goes(lab, kube):
    def logged(message):
        return [each["claim"] for each in lab.log("plugin-gpu-1", message)].count(key)

    create_templates(kube, template("share", 20, "1Gi"))
    assert kube.run(claim_pod("user", "share", nodeSelector={"kubernetes.io/hostname": "gpu-1"})) == "gpu-1/0"
    (claim,) = kube.items(CLAIMS)
    key = f"{kube.namespace}/{claim['metadata']['name']}"
    assert (logged("prepared a claim"), logged("unprepared a claim")) == (1, 0)

    (result,) = claim["status"]["allocation"]["devices"]["results"]
    (device,) = prepare(lab, "gpu-1", claim).devices
    assert (device.device_name, device.share_id) == (result["device"], result["shareID"])
    assert "not reserved for exactly one pod on this node" in prepare(lab, "gpu-2", claim).error
    replaced = {"metadata": claim["metadata"] | {"uid": "another"}}
    assert "has been deleted" in prepare(lab, "gpu-1", replaced).error

    with lab.stopped("plugin-gpu-1"):
        kube.remove("user")
        kube.run(pod("meanwhile", 20, nodeSelector={"kubernetes.io/hostname": "gpu-2"}))
        assert "user" in kube.pods()
    becomes(lambda: list(kube.pods()), ["meanwhile"])
    assert logged("unprepared a claim") == 1


def test_another_drivers_claim_counts_as_prepared(kube):
    other = "nic.example.com"
    selector = {"cel": {"expression": f"device.driver == '{other}'"}}
    kube.post(
        f"{RESOURCE_API}/deviceclasses", {"metadata": {"name": other}, "spec": {"selectors": [selector]}}
    )
    pool = {"name": "gpu-2", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": other, "nodeName": "gpu-2", "pool": pool, "devices": [{"name": "nic-0"}]}
    kube.post(SLICES, {"metadata": {"name": other}, "spec": spec})
    create_templates(kube, template("share", 20, "1Gi"), template("nic", device_class=other))
    assert kube.run(claim_pod("both", "share", "nic")) == "gpu-2/0"


def test_an_api_server_that_drops_taints_gets_one_write_for_each_change(lab, kube):
    argv = [
        *lab.program("apiserver")["argv"],
        "--feature-gates=DRADeviceTaints=false,DRADeviceTaintRules=false",
    ]
    lab.relaunch("apiserver", argv)
    lab.wait()
    writes = len(lab.log("plugin-gpu-1", PUBLISHED))
    kube.cordon("gpu-1/0")
    eventually(lambda: "DRADeviceTaints" in lab.supervisor.log("plugin-gpu-1").read_text())
    for name in "abc":  # Each makes the plugin publish again.
        assert kube.run(pod(name, 20, nodeSelector={"kubernetes.io/hostname": "gpu-1"})) == "gpu-1/1"
    assert taints(kube) == [[], []]
    assert len(lab.log("plugin-gpu-1", PUBLISHED)) == writes + 1
