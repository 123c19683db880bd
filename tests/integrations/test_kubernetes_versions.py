"""qGPU on the newest Kubernetes, which is compiled from source, and framework mode across its range."""

import contextlib
import itertools
import re

import pytest
import requests

from qgpu_sandbox.go import SOURCE, find_go, run_go
from qgpu_sandbox.manifests import framework_settings
from qgpu_sandbox.releases import PROGRAMS
from qgpu_sandbox.topology import uniform
from tests.soak.run import soak
from tests.support.builders import ROOT, pod
from tests.support.commands import run
from tests.support.kube import Refused
from tests.support.sandboxes import Lab, can_name_hosts, kubernetes_bin
from tests.support.waiting import becomes, eventually
from tests.support.workloads import SPREAD, priority

# Whichever test comes first compiles Kubernetes.
pytestmark = pytest.mark.timeout(3600)

NEWEST, CLUSTERS = framework_settings()["version"], framework_settings()["clusters"]
PLAN = uniform(1, 2, "T4")
_numbers = itertools.count(1)


@pytest.fixture(scope="module", params=["extender", "framework"])
def lab(request, tmp_path_factory):
    with Lab.started(tmp_path_factory.mktemp("sandbox"), PLAN, mode=request.param, kubernetes=NEWEST) as lab:
        yield lab
        lab.assert_no_tracebacks()


@pytest.fixture
def kube(lab):
    kube = lab.kube()
    assert kube.get("/version")["gitVersion"] == f"v{NEWEST}"
    kube.enter_namespace(f"test-{next(_numbers)}")
    yield kube
    kube.empty_namespace()


def test_every_program_is_built_and_knows_its_version():
    programs = kubernetes_bin(NEWEST)
    for name in PROGRAMS:
        arguments = ["version", "--client"] if name == "kubectl" else ["--version"]
        assert f"v{NEWEST}\n" in run(programs / name, *arguments)


def test_the_framework_scheduler_shares_their_compilation():
    """Go reuses a package only if its module has the same version, and the flags are the same."""
    module = kubernetes_bin(NEWEST).with_name("module")
    template = "{{.ImportPath}} {{with .Module}}{{.Version}}{{end}}"
    ours, theirs = (
        run_go(find_go(), each, "list", "-deps", "-f", template, "k8s.io/kubernetes/cmd/kube-scheduler/app")
        for each in (SOURCE, module)
    )
    assert f"k8s.io/kubernetes/pkg/scheduler v{NEWEST}\n" in ours
    assert ours == theirs


def test_a_share_and_a_whole_card(kube):
    kube.kubectl("apply", "-f", ROOT / "examples/share.yaml")
    assert kube.cards("test-qgpu") == "gpu-1/0"
    kube.kubectl("apply", "-f", ROOT / "examples/whole-card.yaml")
    assert kube.cards("whole-card") == "gpu-1/1"
    becomes(kube.core_in_status, {"gpu-1/0": 20, "gpu-1/1": 100})


def test_a_pending_pod_says_why_and_runs_when_room_appears(kube):
    assert [kube.run(pod(name, 60, 256)) for name in "ab"] == ["gpu-1/0", "gpu-1/1"]
    kube.create(pod("waiter", 50, 256))
    assert "is short of 10 core" in kube.pending("waiter", "qGPU: fragmented")
    kube.remove("b")
    assert kube.cards("waiter") == "gpu-1/1"


def test_one_share_is_preempted_for_a_whole_card(kube):
    assert {kube.run(pod(name, 30, annotations=SPREAD)) for name in "ab"} == {"gpu-1/0", "gpu-1/1"}
    kube.run(pod("urgent", 100, **priority(kube, 100)))
    (victim,) = set("ab") - kube.pods().keys()
    assert "urgent" in kube.event(victim, "GPUPreempted")


def emulate(lab, version):
    argv = [word for word in lab.program("apiserver")["argv"] if not word.startswith("--emulated-version")]
    lab.relaunch("apiserver", [*argv, f"--emulated-version={version}"])

    def is_up():
        with contextlib.suppress(Refused, requests.RequestException):
            return lab.kube().call("GET", "/readyz")

    eventually(is_up)


def runs_as(lab):
    """As kube-scheduler itself lists its flags, at each start."""
    return re.findall(r'FLAG: --emulated-version="\[(.*)\]"', lab.supervisor.log("scheduler").read_text())


def test_the_framework_scheduler_follows_the_cluster_unless_a_flag_says_otherwise(tmp_path):
    with Lab.started(tmp_path, PLAN, mode="framework", kubernetes=NEWEST) as lab:
        kube, argv = lab.kube(), [*lab.program("scheduler")["argv"], "--v=1"]
        lab.supervisor.start("scheduler", argv)  # from its next start
        followed = [CLUSTERS[1], CLUSTERS[2]]
        for count, version in enumerate(followed, 1):
            emulate(lab, version)
            becomes(lambda: runs_as(lab), followed[:count])
            lab.wait()
            assert kube.run(pod(f"on-{version}", 20)) == "gpu-1/0"
        lab.relaunch("scheduler", [*argv, f"--emulated-version={CLUSTERS[1]}"])
        becomes(lambda: runs_as(lab), [*followed, CLUSTERS[1]])


def test_the_framework_scheduler_outlasts_a_cluster_that_leaves_its_range_but_does_not_start_there(tmp_path):
    with Lab.started(tmp_path, PLAN, mode="framework", kubernetes="1.34.3") as lab:
        log = lab.supervisor.log("scheduler")
        assert lab.kube().run(pod("before", 20)) == "gpu-1/0"
        # An API server that stays away for long would cost the scheduler its Lease, and so end it.
        argv = [*lab.program("scheduler")["argv"], "--leader-elect=false"]
        lab.relaunch("scheduler", argv)
        eventually(lambda: log.read_text().count("Running as the cluster's version") == 2)
        emulate(lab, "1.33")
        eventually(lambda: "keeps running, but will not start again" in log.read_text())
        refusal = f"supports Kubernetes {CLUSTERS[0]} to {CLUSTERS[-1]}, and this cluster runs as 1.33; set"
        with pytest.raises(AssertionError, match=refusal):
            run(*argv)


@pytest.mark.skipif(not can_name_hosts(), reason="two replicas need root or user namespaces")
def test_a_short_soak(tmp_path):
    outcome = soak(tmp_path, pods=200, faults=12, seed=1, kubernetes=NEWEST, claims=True)
    assert outcome.failures == []
    assert len(outcome.faults) == 12
    assert outcome.figures["pods bound"] > 50
