"""Health, cordons and node faults. The plugin of gpu-1 reads the stand-in NVML through the real pynvml."""

import json
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from qgpu_sandbox.topology import NodePlan, Plan, uniform
from tests.support import kubelet_contract
from tests.support.builders import CORE, MEMORY, container, on_node, pod
from tests.support.kube import NODES, condition
from tests.support.nvml import Driver, boards
from tests.support.sandboxes import qgpu
from tests.support.waiting import becomes, eventually

BOTH_MODES = True
PLAN = Plan([NodePlan("gpu-1"), uniform(2, 1, "T4").nodes[1]])
A, B = boards(2)
HERE = on_node("gpu-1")
HEALTHY = {"gpu-1/0": "Healthy", "gpu-1/1": "Healthy", "gpu-2/0": "Healthy"}


@pytest.fixture(scope="module")
def loaded_driver(lab, tmp_path_factory):
    driver = Driver(tmp_path_factory.mktemp("driver"))
    argv = [word for word in lab.program("plugin-gpu-1")["argv"] if not word.startswith("--simulate")]
    env = dict.fromkeys(("LD_LIBRARY_PATH", "STANDIN_NVML"), str(driver.directory))
    lab.relaunch(
        "plugin-gpu-1",
        [*argv, "--ignored-xids=13,63", "--handover=volume-mounts", "--driver-root=/none"],
        env,
    )
    return driver


@pytest.fixture(autouse=True)
def driver(loaded_driver, lab, kube):
    loaded_driver.install([A, B])

    def restored():
        if "Vanished" in reasons(kube).values():
            acknowledge_losses(kube)
        return reasons(kube) == dict.fromkeys((A.uuid, B.uuid), "Healthy")

    eventually(restored)
    becomes(lambda: kube.gpus().get("gpu-1/0", {}).get("spec", {}).get("uuid"), A.uuid)
    becomes(kube.health, HEALTHY)
    lab.wait()
    return loaded_driver


def restart_plugin(lab):
    lab.relaunch("plugin-gpu-1")
    lab.wait()


def node_condition(kube, kind):
    return condition(kube.get(f"{NODES}/gpu-1"), kind)


def offered(kube):
    allocatable = kube.get(f"{NODES}/gpu-1")["status"]["allocatable"]
    return allocatable.get(CORE), allocatable.get(MEMORY)


def cordons(kube):
    return {gpu["spec"]["uuid"]: card for card, gpu in kube.gpus().items() if gpu["spec"]["unschedulable"]}


def test_the_stand_in_kubelet_behaves_as_the_real_one_does(kube, lab, monkeypatch):
    manifest = kubelet_contract.manifest()
    manifest["spec"] |= HERE
    kube.create(manifest)
    monkeypatch.chdir(lab.node_dir("gpu-1"))
    kubelet_contract.check(kube.running("contract"), Path(), Path())


def test_a_fatal_xid_takes_a_card_out_until_it_recovers(kube, lab, driver):
    assert kube.run(pod("tenant", 30, **HERE)) == "gpu-1/0"
    driver.raise_xid(B.uuid, 13)
    driver.raise_xid(B.uuid, 63)  # fatal by default, but on this plugin's list
    driver.raise_xid(A.uuid, 79)
    becomes(kube.health, {**HEALTHY, "gpu-1/0": "FatalXid"})
    name = kube.gpus()["gpu-1/0"]["metadata"]["name"]
    assert "Xid 79" in kube.event(name, "GPUUnhealthy", namespace="default")
    assert "Card gpu-1/0 is unhealthy" in kube.event("tenant", "GPUUnhealthy")
    assert kube.run(pod("other", 100, **HERE)) == "gpu-1/1"
    kube.create(pod("waiter", 30, **HERE))
    assert "Xid 79" in kube.pending("waiter", "qGPU: unhealthy")

    # The host remembers it, even with the object gone.
    with lab.stopped("plugin-gpu-1"):
        kube.delete(kube.gpu_path("gpu-1/0"))
    becomes(kube.health, {**HEALTHY, "gpu-1/0": "FatalXid"})
    # Only a fault that the operator has reported gets an event when it ends.
    reported = f"involvedObject.uid={kube.gpus()['gpu-1/0']['metadata']['uid']},reason=GPUUnhealthy"
    eventually(lambda: kube.items("/api/v1/namespaces/default/events", fieldSelector=reported))

    kube.kubectl("annotate", "gpu", name, "qgpu.io/clear-xid=true")
    assert kube.cards("waiter") == "gpu-1/0"
    assert "healthy again" in kube.event(name, "GPURecovered", namespace="default")
    assert "annotations" not in kube.gpus()["gpu-1/0"]["metadata"]
    assert kube.gpus()["gpu-1/0"]["status"]["fatalXids"]["lastCode"] == 79


def test_one_lost_card_leaves_the_other_serving(kube, driver):
    assert kube.run(pod("victim", 100, 15000, **HERE)) == "gpu-1/0"
    driver.install([replace(A, flags="lost"), B])
    becomes(kube.health, {**HEALTHY, "gpu-1/0": "Lost"})
    assert "no longer answers" in kube.event("victim", "GPUUnhealthy")
    assert kube.run(pod("other", 100, 15000, **HERE)) == "gpu-1/1"
    assert offered(kube) == ("200", "30k")
    kube.remove("victim")
    becomes(lambda: offered(kube), ("100", "15k"))
    kube.create(pod("waiter", 100, **HERE))
    kube.pending("waiter", "qGPU: unhealthy")
    driver.install([A, B])
    assert kube.cards("waiter") == "gpu-1/0"


def reasons(kube):
    gpus = kube.items("/apis/qgpu.io/v1alpha1/gpus", labelSelector="qgpu.io/node=gpu-1")
    return {gpu["spec"]["uuid"]: condition(gpu, "Healthy").get("reason") for gpu in gpus}


def acknowledge_losses(kube):
    kube.kubectl(
        "annotate",
        "gpu",
        "-l",
        "qgpu.io/node=gpu-1",
        "--overwrite",
        "qgpu.io/acknowledge-loss=true",
        check=False,
    )


def test_a_vanished_cards_object_stays_until_its_pods_end(kube, lab, driver):
    assert kube.run(pod("tenant", 30, **HERE)) == "gpu-1/0"
    driver.install([B])
    restart_plugin(lab)
    becomes(lambda: reasons(kube), {A.uuid: "Vanished", B.uuid: "Healthy"})
    acknowledge_losses(kube)
    kube.run(pod("other", 100, **HERE))

    # Both cards are gpu-1/0 now.
    refused = qgpu("drain", "gpu-1/0", "--force", "--kubeconfig", kube.kubeconfig)
    assert (refused.returncode, "gpu-1-00000000 (Vanished)" in refused.stderr) == (1, True), refused
    assert kube.phases() == {"tenant": "Running", "other": "Running"}
    kube.remove("tenant")
    becomes(lambda: reasons(kube), {B.uuid: "Healthy"})


def test_an_idle_card_that_vanishes_is_reported_until_someone_acknowledges_it(kube, driver):
    driver.install([B])
    becomes(lambda: node_condition(kube, "QGPUReady")["message"], "1 of 2 cards are healthy.")
    selector = "involvedObject.name=gpu-1-00000000,reason=GPUUnhealthy"
    events = "/api/v1/namespaces/default/events"
    eventually(lambda: "acknowledge-loss" in str(kube.items(events, fieldSelector=selector)))
    report = json.loads(qgpu("doctor", "--wait=0", "-o", "json", "--kubeconfig", kube.kubeconfig).stdout)
    (finding,) = next(check["findings"] for check in report["checks"] if check["name"] == "driver")
    assert (finding["reason"], finding["subject"]) == ("Vanished", "card gpu-1-00000000")
    acknowledge_losses(kube)
    becomes(lambda: reasons(kube), {B.uuid: "Healthy"})
    becomes(lambda: node_condition(kube, "QGPUReady")["message"], "1 of 1 cards are healthy.")


def test_cards_whose_uuids_start_alike_get_an_object_each(kube, lab, driver):
    twin = replace(B, uuid=A.uuid[:-1] + "f")
    driver.install([A, twin])
    becomes(lambda: reasons(kube), {A.uuid: "Healthy", twin.uuid: "Healthy"})
    names = {gpu["spec"]["uuid"]: gpu["metadata"]["name"] for gpu in kube.gpus().values()}
    driver.install([twin, A])
    restart_plugin(lab)
    assert kube.run(pod("pair", 200, **HERE)) == "gpu-1/0,1"
    assert {gpu["spec"]["uuid"]: gpu["metadata"]["name"] for gpu in kube.gpus().values()} == names


def test_gpu_objects_carry_no_managed_fields_even_after_writes(kube):
    kube.run(pod("holder", 10, **HERE))
    eventually(lambda: any(gpu["status"].get("allocations") for gpu in kube.gpus().values()))
    assert [gpu["metadata"].get("managedFields") for gpu in kube.gpus().values()] == [None] * len(HEALTHY)


def test_a_cordon_survives_restarts_index_changes_and_a_new_node(kube, lab, driver):
    kube.cordon("gpu-1/0")
    eventually(lambda: "cordoned" in (lab.node_dir("gpu-1") / "state/cards.json").read_text())
    driver.install([B, A])
    restart_plugin(lab)
    becomes(lambda: cordons(kube), {A.uuid: "gpu-1/1"})

    with lab.stopped("plugin-gpu-1"):
        kube.delete(f"{NODES}/gpu-1")
        kube.kubectl("delete", "gpus", "-l", "qgpu.io/node=gpu-1")  # ahead of the garbage collector
    becomes(lambda: cordons(kube), {A.uuid: "gpu-1/1"})
    assert (
        kube.gpus()["gpu-1/1"]["metadata"]["ownerReferences"][0]["uid"]
        == kube.get(f"{NODES}/gpu-1")["metadata"]["uid"]
    )
    assert kube.run(pod("first", 100, **HERE)) == "gpu-1/0"
    kube.create(pod("second", 100, **HERE))
    kube.pending("second", "qGPU: cordoned")

    with lab.stopped("plugin-gpu-1"):
        kube.cordon("gpu-1/1", False)  # while an object exists, it is the truth
    eventually(lambda: "cordoned" not in (lab.node_dir("gpu-1") / "state/cards.json").read_text())
    assert kube.cards("second") == "gpu-1/1"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
def test_a_node_whose_plugin_is_gone_takes_no_new_shares(kube, lab, number):
    assert kube.run(pod("earlier", 10, **HERE)) == "gpu-1/0"
    with lab.stopped("plugin-gpu-1", number):
        becomes(lambda: offered(kube)[0], "0")
        assert kube.run(pod("elsewhere", 10)) == "gpu-2/0"
        kube.create(pod("waiter", 10, **HERE))
        kube.pending("waiter", "node gpu-1 does not offer its cards")
    assert kube.cards("waiter") == "gpu-1/0"
    assert kube.phases()["earlier"] == "Running"


def test_a_node_whose_kubelet_rejected_a_pod_is_avoided_for_a_while(kube):
    def rejected_here(name):
        kube.run(pod(name, 10, **HERE))
        kube.patch(
            kube.path(name=name) + "/status",
            {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}},
        )

    def replacement_goes_elsewhere(names=iter(range(100))):  # noqa: B008
        name = f"try-{next(names)}"
        rejected_here(f"rejected-{name}")
        where = kube.run(pod(name, 10))
        kube.remove(name, force=True)
        return where == "gpu-2/0"

    assert kube.run(pod("anchor", 30, **HERE)) == "gpu-1/0"
    eventually(replacement_goes_elsewhere)  # the first back-off is short, so a slow machine may miss it
    assert kube.run(pod("later", 10, **HERE)) == "gpu-1/0"


def test_no_driver_is_a_condition_and_no_crash_loop(kube, lab, driver):
    driver.unload()
    lab.relaunch("plugin-gpu-1")
    pid = lab.supervisor.pid("plugin-gpu-1")
    becomes(lambda: node_condition(kube, "QGPUReady")["reason"], "NoDriver")
    assert "install the NVIDIA driver" in node_condition(kube, "QGPUReady")["message"]
    becomes(kube.health, {**HEALTHY, "gpu-1/0": "NoDriver", "gpu-1/1": "NoDriver"})
    driver.install([A, B])
    assert kube.run(pod("p", 200, **HERE)) == "gpu-1/0,1"
    assert lab.supervisor.pid("plugin-gpu-1") == pid


def test_cards_that_cannot_be_shared_say_why(kube, driver):
    driver.install([replace(A, flags="mig"), replace(B, flags="unified")])
    becomes(kube.health, {**HEALTHY, "gpu-1/0": "MIGEnabled", "gpu-1/1": "NoMemoryFigure"})
    becomes(lambda: node_condition(kube, "QGPUReady")["reason"], "NoHealthyCards")
    kube.create(pod("waiter", 10, **HERE))
    assert "nvidia-smi -i 0 -mig 0" in kube.pending("waiter", "qGPU: unhealthy")


def test_a_node_takes_no_pod_while_another_plugin_offers_or_holds_its_cards(kube):
    def offer(count):
        resources = {"nvidia.com/gpu": count}
        kube.patch(f"{NODES}/gpu-1/status", {"status": {"capacity": resources, "allocatable": resources}})

    offer("2")
    becomes(lambda: node_condition(kube, "QGPUConflict")["reason"], "CardsOfferedTwice")
    kube.create(pod("waiter", 10, **HERE))
    kube.pending("waiter", "shares its cards with another device plugin")
    foreign = container(name="main", resources={"limits": {"nvidia.com/gpu": 1}})
    kube.create(pod("foreign", containers=[foreign], nodeName="gpu-1"))
    kube.running("foreign")
    offer(None)
    becomes(lambda: node_condition(kube, "QGPUConflict")["reason"], "CardsHeldByOthers")
    assert kube.phases()["waiter"] == "Pending"
    kube.remove("foreign")
    assert kube.cards("waiter") == "gpu-1/0"


def test_the_plugin_refuses_what_would_overfill_a_card(kube):
    """Plays a faulty operator, with the operator's own rights."""
    assert kube.run(pod("honest", 70, **HERE)) == "gpu-1/0"
    kube.create(pod("double", 70, nodeSelector={"no-such": "node"}))
    metadata = {"name": "double", "annotations": kube.pod("honest")["metadata"]["annotations"]}
    kube.as_operator().post(
        kube.path(name="double") + "/binding", {"metadata": metadata, "target": {"name": "gpu-1"}}
    )
    becomes(kube.phases, {"honest": "Running", "double": "Failed"})
    assert f"would overfill card {A.uuid}" in kube.pod("double")["status"]["message"]


def test_links_from_nvml_decide_a_multi_card_request(kube, driver):
    first, second, third, fourth = boards(4)
    driver.install(
        [replace(first, nvlink_group=1), second, replace(third, nvlink_group=1), replace(fourth, numa=1)]
    )
    becomes(
        lambda: [
            len(gpu["spec"]["topology"]["links"]) for card, gpu in kube.gpus().items() if "gpu-1" in card
        ],
        [3] * 4,
    )
    assert kube.run(pod("pair", 200, **HERE)) == "gpu-1/0,2"
