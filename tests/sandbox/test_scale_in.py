"""steerScaleIn, with the real ReplicaSet controller."""

from qgpu_sandbox.topology import uniform
from tests.support.builders import pod
from tests.support.kube import POLICIES
from tests.support.waiting import becomes, eventually
from tests.support.workloads import cards_of, deploy

PLAN = uniform(2, 4, "T4")
COST = "controller.kubernetes.io/pod-deletion-cost"


def steer(kube, is_on=True, spread="none"):
    kube.patch(f"{POLICIES}/default", {"spec": {"steerScaleIn": is_on, "replicaSpread": spread}})
    kube.policy_in_force("default")


def costs(kube):
    return {name: each["metadata"]["annotations"].get(COST) for name, each in kube.pods().items()}


def scale(kube, replicas, *names):
    # Creation times are whole seconds, so cards that are ranked together can be in any order.
    eventually(lambda: all(costs(kube).values()))
    kube.kubectl("scale", "deployment", *names, f"--replicas={replicas}")
    becomes(lambda: list(kube.phases().values()), ["Running"] * replicas * len(names))
    eventually(lambda: all(costs(kube).values()))
    return [cards_of(kube, name) for name in names]


def test_services_that_scale_out_and_in_end_on_the_card_they_began_with(kube, lab):
    steer(kube)
    began = [deploy(kube, pod(name, 25), 2) for name in "ab"]
    assert began == [["gpu-1/0"] * 2] * 2
    assert len({card for cards in scale(kube, 14, "a", "b") for card in cards}) == 7
    written = costs(kube)

    lab.kill_and_restart("operator")
    scale(kube, 15, "a", "b")
    assert written.items() <= costs(kube).items()
    assert scale(kube, 2, "a", "b") == began


def test_spread_replicas_stay_apart(kube):
    steer(kube, spread="node")
    assert deploy(kube, pod("a", 25), 2) == ["gpu-1/0", "gpu-2/0"]
    scale(kube, 10, "a")
    assert scale(kube, 2, "a") == [["gpu-1/0", "gpu-2/0"]]


def test_a_users_cost_stays_and_qgpus_goes_with_the_setting(kube):
    steer(kube, False)
    deploy(kube, pod("own", 10, annotations={COST: "7"}))
    deploy(kube, pod("web", 10), 2)
    kube.run(pod("bare", 10))
    steer(kube)
    becomes(lambda: sum(map(bool, costs(kube).values())), 3)
    edited = max(kube.pods())
    kube.patch(kube.path(name=edited), {"metadata": {"annotations": {COST: "5"}}})
    steer(kube, False)
    becomes(lambda: sorted(filter(None, costs(kube).values())), ["5", "7"])
