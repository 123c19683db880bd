"""Pods with ResourceClaims get all that an ordinary pod gets, through the real scheduler of 1.37."""

import contextlib
import itertools
import threading

import pytest

from qgpu_sandbox.manifests import framework_settings
from qgpu_sandbox.topology import uniform
from tests.support.binding_gate import binding_gate
from tests.support.builders import MEMORY, member, pod
from tests.support.claims import (
    CLAIMS,
    claim_pod,
    claimed,
    claiming,
    create_nics,
    create_templates,
    granted,
    template,
)
from tests.support.sandboxes import Lab, can_name_hosts
from tests.support.waiting import becomes, eventually
from tests.support.workloads import (
    HOLDS,
    MOVABLE,
    SPREAD,
    cards_of,
    deploy,
    events,
    priority,
    quota,
    set_automatic,
)

pytestmark = [
    pytest.mark.timeout(3600),  # Whichever test comes first compiles Kubernetes.
    pytest.mark.skipif(not can_name_hosts(), reason="two replicas need root or user namespaces"),
]
_numbers = itertools.count(1)


@pytest.fixture(scope="module", params=["extender", "framework"])
def lab(request, tmp_path_factory):
    options = {"kubernetes": framework_settings()["version"], "settings": ["dra.enabled=true"], "replicas": 2}
    with Lab.started(
        tmp_path_factory.mktemp("sandbox"), uniform(2, 2, "T4"), mode=request.param, **options
    ) as lab:
        with contextlib.closing(lab.balance_webhooks()):
            yield lab
        lab.assert_no_tracebacks()


@pytest.fixture
def kube(lab):
    lab.wait()
    kube = lab.kube()
    kube.enter_namespace(f"test-{next(_numbers)}")
    create_templates(kube, template("fifth", 20, "3Gi"), template("whole"), template("pair", count=2))
    yield kube
    kube.empty_namespace()
    kube.delete(HOLDS)
    becomes(lambda: kube.items(CLAIMS), [])


def claims_by_pod(kube):
    return {each["metadata"]["ownerReferences"][0]["name"]: claimed(each) for each in kube.items(CLAIMS)}


def test_claims_and_ordinary_pods_pack_on_one_ledger(kube):
    shares = [f"share-{number}" for number in range(8)]
    kube.create(pod("ordinary", 20), *(claim_pod(name, "fifth") for name in shares))
    kube.all_running(["ordinary", *shares])
    assert kube.run(claim_pod("large", "pair")) == "gpu-2/0,1"
    becomes(kube.core_in_status, {"gpu-1/0": 100, "gpu-1/1": 80, "gpu-2/0": 100, "gpu-2/1": 100})
    pods = kube.pods()
    assert claims_by_pod(kube) == {name: granted(pods[name]) for name in (*shares, "large")}

    kube.create(claim_pod("waits", "whole"))
    kube.pending("waits", "qGPU: full")
    assert claims_by_pod(kube)["waits"] == {}
    kube.remove("large")
    kube.running("waits", seconds=20)


def test_quotas_gangs_and_preemption(kube):
    quota(kube, {MEMORY: 3 * 15360})
    kube.create(*(member("g", index, 2, **claiming("pair")) for index in range(2)))
    kube.pending("g-0", "1 fit; the next one is refused as over quota")
    kube.delete(kube.path("resourcequotas", "gpu"))
    kube.all_running(["g-0", "g-1"])

    kube.remove("g-1", force=True)
    kube.run(claim_pod("low", "fifth"))
    kube.run(claim_pod("urgent", "pair", **priority(kube, 100)))
    assert events(kube, "GPUPreempted") == ["low"]


def test_beside_another_drivers_claim_a_pod_shares_waits_and_preempts(kube):
    create_nics(kube, "gpu-1", "gpu-2")
    create_templates(kube, template("most", 60, "8Gi"), template("core-alone", 20))
    kube.create(*(claim_pod(f"low-{number}", "most") for number in range(4)))
    kube.all_running(kube.pods())
    kube.run(claim_pod("small", "core-alone", "nic"))
    stored = kube.pods()["small"]
    assert granted(stored) in [claimed(each) for each in kube.items(CLAIMS)]
    kube.create(claim_pod("waits", "whole", "nic"))
    kube.pending("waits", "qGPU: ")
    kube.run(claim_pod("urgent", "most", "nic", **priority(kube, 100)))
    assert len(events(kube, "GPUPreempted")) == 1


def test_a_pod_with_a_claim_is_moved(kube):
    kube.run(pod("other-node", 200))
    assert len(set(deploy(kube, claim_pod("web", "fifth", annotations=MOVABLE | SPREAD), 2))) == 2
    set_automatic(kube)
    try:
        kube.run(claim_pod("large", "whole"))
        becomes(lambda: [len(cards := cards_of(kube, "web")), len(set(cards))], [2, 1])
    finally:
        set_automatic(kube, False)


def test_a_claim_is_cleared_if_its_binding_fails_or_its_leader_dies(kube, lab, tmp_path):
    in_flight, may_fail = threading.Event(), threading.Event()

    def decide(name):
        if name != "p" or in_flight.is_set():
            return None if name != "p" else 403
        in_flight.set()
        may_fail.wait(29)
        return 403

    with binding_gate(kube, tmp_path, decide):
        kube.run(pod("other-node", 200))
        kube.create(claim_pod("p", "pair"))
        assert in_flight.wait(60)
        assert list(claims_by_pod(kube)["p"].values()) == [100, 100]
        kube.create(pod("rival", 200, **priority(kube, 100, "Never")))
        kube.pending("rival", "full")
        suffix = eventually(lab.leader).suffix
        with lab.stopped(f"operator{suffix}"), lab.stopped(f"scheduler{suffix}"):
            may_fail.set()
            kube.running("rival")
            assert claims_by_pod(kube) == {"p": {}}

        kube.remove("rival", force=True)
        eventually(
            lambda: any(
                "/p" in each["pod"]
                for each in lab.log(f"operator{eventually(lab.leader).suffix}", "bind refused")
            )
        )
        becomes(lambda: claims_by_pod(kube), {"p": {}})
    assert granted(kube.running("p")) == claims_by_pod(kube)["p"]
