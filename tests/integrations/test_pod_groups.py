"""Kubernetes' own PodGroups, in both modes, with GenericWorkload off and on in qGPU's scheduler."""

import contextlib
import itertools

import pytest
import requests

from qgpu_sandbox.manifests import framework_settings
from qgpu_sandbox.topology import uniform
from tests.support.builders import on_node, pod, with_cpu
from tests.support.claims import claim_pod, create_templates, template
from tests.support.kube import Refused, condition
from tests.support.sandboxes import Lab
from tests.support.waiting import becomes, eventually
from tests.support.workloads import HOLDS, events, leaving, priority

# Whichever test comes first compiles Kubernetes.
pytestmark = pytest.mark.timeout(3600)

API = "/apis/scheduling.k8s.io/v1beta1"
GATE = "--feature-gates=GenericWorkload=true"
_numbers = itertools.count(1)


def add_flags(lab, name, *flags):
    lab.relaunch(name, [*lab.program(name)["argv"], *flags])


@pytest.fixture(scope="module", params=["extender", "framework"])
def lab(request, tmp_path_factory):
    directory, newest = tmp_path_factory.mktemp("sandbox"), framework_settings()["version"]
    with Lab.started(
        directory, uniform(2, 2, "T4"), mode=request.param, kubernetes=newest, settings=["dra.enabled=true"]
    ) as lab:
        add_flags(lab, "apiserver", GATE, "--runtime-config=scheduling.k8s.io/v1beta1=true")

        def is_up():
            with contextlib.suppress(Refused, requests.RequestException):
                return lab.kube().call("GET", "/readyz")

        eventually(is_up)
        for name in ("controller-manager", "default-scheduler"):
            add_flags(lab, name, GATE)
        yield lab
        lab.assert_no_tracebacks()


@pytest.fixture(scope="module", params=["false", "true"], ids=["off", "on"])
def gate(request, lab):
    """Of two such flags the last counts."""
    argv = [*lab.program("scheduler")["argv"], f"--feature-gates=GenericWorkload={request.param}"]
    lab.supervisor.start("scheduler", argv)
    lab.kill_and_restart("scheduler")
    return request.param == "true"


@pytest.fixture
def kube(lab, gate):
    kube = lab.kube()
    kube.enter_namespace(f"test-{next(_numbers)}")
    yield kube
    kube.empty_namespace()
    kube.delete(HOLDS)


def group(kube, name, size, **spec):
    """Creates a PodGroup, and returns the fields of its pods."""
    body = {"metadata": {"name": name}, "spec": {"schedulingPolicy": {"gang": {"minCount": size}}, **spec}}
    kube.post(f"{API}/namespaces/{kube.namespace}/podgroups", body)
    return {"schedulingGroup": {"podGroupName": name}, "priorityClassName": spec.get("priorityClassName", "")}


def bound(kube):
    return {name for name, each in kube.pods().items() if each["spec"].get("nodeName")}


def test_a_group_that_cannot_fit_holds_nothing_and_evicts_nobody_and_runs_once_it_fits(kube, gate):
    """No two members ask for the same CPU, so kube-scheduler must be asked about each."""
    kube.run(with_cpu("small", 10, 90, **on_node("gpu-1")))
    fields, workers = group(kube, "big", 4, **priority(kube, 100)), [f"big-{index}" for index in range(4)]
    kube.create(*(with_cpu(name, 100, 10 + index, **fields) for index, name in enumerate(workers)))
    kube.pending("big-0", "PodGroup big needs 4 pods together; 4 exist, and 2 fit")
    others = [f"other-{index}" for index in range(3)]
    kube.create(*(pod(name, 100) for name in others))
    kube.all_running(others, seconds=20)
    assert (bound(kube), leaving(kube), kube.items(HOLDS)) == ({"small", *others}, [], [])

    for name in ("small", *others):
        kube.remove(name, force=True)
    kube.all_running(workers)
    if gate:  # Only a scheduler that has the gate writes this.
        path = f"{API}/namespaces/{kube.namespace}/podgroups/big"
        becomes(lambda: condition(kube.get(path), "PodGroupInitiallyScheduled").get("status"), "True")


def test_a_group_that_lacks_only_cpu_evicts_nobody(kube):
    kube.run(with_cpu("small", 10, 90, **on_node("gpu-1")))
    fields = group(kube, "big", 2, **priority(kube, 100))
    kube.create(*(with_cpu(f"big-{index}", 100, 60, **fields) for index in range(2)))
    kube.pending("big-0", "2 exist, and 1 fit")
    kube.run(pod("other", 200))
    assert (bound(kube), leaving(kube)) == ({"small", "other"}, [])


def test_a_launcher_follows_its_workers_which_hold_nothing_until_it_fits(kube):
    kube.create(*(with_cpu(f"busy-{node}", None, 90, **on_node(f"gpu-{node}")) for node in (1, 2)))
    kube.all_running(["busy-1", "busy-2"])
    fields = group(kube, "mpi", 3)
    kube.create(*(pod(f"worker-{index}", 200, **fields) for index in range(2)))
    (launcher,) = kube.create(with_cpu("launcher", None, 20, **fields))
    assert launcher["spec"]["schedulerName"] == "qgpu-scheduler"
    kube.pending("worker-0", "pod launcher, which has no GPU, must be placed first")
    kube.create(*(pod(f"other-{index}", 200) for index in range(2)))
    kube.all_running(["other-0", "other-1"], seconds=20)

    for name in ("other-0", "other-1", "busy-1"):
        kube.remove(name, force=True)
    kube.all_running(["launcher", "worker-0", "worker-1"])


def test_a_launcher_that_comes_first_must_name_the_scheduler_and_cpu_groups_are_left_alone(kube):
    fields = group(kube, "cpu", 2)
    kube.create(*(pod(f"cpu-{index}", **fields) for index in range(2)))
    pods = kube.all_running(["cpu-0", "cpu-1"])
    assert {each["spec"]["schedulerName"] for each in pods.values()} == {"default-scheduler"}

    fields = group(kube, "mpi", 2)
    kube.create(pod("launcher", **fields))
    kube.create(pod("worker", 100, **fields))
    kube.pending("worker", "create it with schedulerName: qgpu-scheduler")
    kube.remove("launcher", force=True)
    kube.create(pod("launcher", schedulerName="qgpu-scheduler", **fields))
    kube.all_running(["launcher", "worker"])


def test_pods_with_and_without_claims_make_one_group(kube):
    create_templates(kube, template("whole"))
    fields = group(kube, "mpi", 3)
    kube.create(claim_pod("claims", "whole", **fields))
    kube.create(pod("limits", 100, schedulerName="qgpu-claim-scheduler", **fields), pod("launcher", **fields))
    pods = kube.all_running(["claims", "limits", "launcher"])
    assert {each["spec"]["schedulerName"] for each in pods.values()} == {"qgpu-claim-scheduler"}


def test_no_member_is_evicted_alone(kube):
    fields = group(kube, "all", 3, disruptionMode={"all": {}})
    kube.create(*(pod(f"worker-{index}", 100, **on_node("gpu-1"), **fields) for index in range(2)))
    kube.create(with_cpu("launcher", None, 90, **on_node("gpu-2"), **fields))
    members = {"launcher", "worker-0", "worker-1"}
    kube.all_running(members)
    kube.run(pod("single", 100, **priority(kube, 50)))
    urgent = priority(kube, 100)
    kube.create(pod("for-a-card", 100, **on_node("gpu-1"), **urgent))
    kube.create(with_cpu("for-cpu", 10, 50, **on_node("gpu-2"), **urgent))
    kube.pending("for-a-card", "qGPU: full")
    kube.pending("for-cpu", "Insufficient cpu")
    # The operator plans for the oldest pod first, so the two above have had their turn before this one.
    kube.run(pod("for-two-cards", 200, **urgent))
    assert events(kube, "GPUPreempted") == ["single"]
    assert (bound(kube), leaving(kube)) == ({*members, "for-two-cards"}, [])
