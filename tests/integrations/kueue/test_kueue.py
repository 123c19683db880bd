"""The recipe of docs/how-to/kueue.md, with the real Kueue."""

import re
from pathlib import Path

import pytest
import yaml

from qgpu.model.quantity import parse_quantity
from qgpu_sandbox.go import SOURCE, find_go, run_go
from qgpu_sandbox.topology import from_file
from tests.integrations.kueue.build import KUEUE, TAGS, built_kueue
from tests.integrations.kueue.install import API, Kueue
from tests.support.builders import CORE, MEMORY, ROOT, pod
from tests.support.kube import NODES, allocation, condition
from tests.support.sandboxes import Lab
from tests.support.waiting import becomes, eventually

# Whichever test comes first compiles Kueue.
pytestmark = pytest.mark.timeout(3600)

RECIPE = ROOT / "examples/kueue"
QUEUED = {"kueue.x-k8s.io/queue-name": "gpus"}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    built_kueue()
    with Lab.started(
        tmp_path_factory.mktemp("sandbox"), from_file(Path(__file__).with_name("cluster.yaml"))
    ) as lab:
        yield lab
        lab.assert_no_tracebacks()


@pytest.fixture(scope="module")
def kueue(lab):
    kueue, kube = Kueue(lab, RECIPE / "config.yaml"), lab.kube()
    kube.namespace = ""
    assert kube.kubectl("apply", "-f", RECIPE / "queues.yaml").stderr == ""
    kube.kubectl("wait", "clusterqueues", "--all", "--for=condition=Active")
    becomes(lambda: len(kube.items(NODES, labelSelector="qgpu.io/model")), 3)
    return kueue


@pytest.fixture
def teams(lab, kueue):
    a, b = lab.kube(), lab.kube()
    a.namespace, b.namespace = "team-a", "team-b"
    yield a, b
    a.empty_namespace(alone=False)
    b.empty_namespace()
    becomes(lambda: a.items(f"{API}/workloads"), [])


def training(name, size, **template):
    """The recipe's Job in another size."""
    job = yaml.safe_load((RECIPE / "training.yaml").read_text())
    job["metadata"]["name"] = name
    job["spec"] |= {"parallelism": size, "completions": size}
    job["spec"]["template"]["metadata"]["annotations"]["qgpu.io/gang-size"] = str(size)
    job["spec"]["template"]["spec"] |= template
    return job


def submit(kube, manifest):
    kube.kubectl("apply", "-f", "-", stdin=manifest)


def running(kube):
    """The model's node pool, once for each running pod."""
    pods = kube.pods(fieldSelector="status.phase=Running").values()
    return sorted(each["spec"]["nodeName"].partition("-")[0] for each in pods)


def usage(kube, figure="total"):
    """What Kueue has charged to the team, by flavour and resource."""
    flavors = kube.get(f"{API}/clusterqueues/{kube.namespace}")["status"]["flavorsUsage"]
    return {
        (flavor["name"], each["name"]): parse_quantity(each[figure])
        for flavor in flavors
        for each in flavor["resources"]
        if each["name"] in (CORE, MEMORY) and each[figure] != "0"
    }


def granted(kube):
    (only,) = kube.pods().values()
    return [(grant["core"], grant["memoryMiB"]) for each in allocation(only).values() for grant in each]


def why_queued(kube):
    workloads = kube.items(f"{API}/namespaces/{kube.namespace}/workloads")
    return " ".join(condition(each, "QuotaReserved").get("message", "") for each in workloads)


def test_a_team_borrows_and_gives_back_a_whole_gang(teams):
    a, b = teams
    a.kubectl("apply", "-f", RECIPE / "training.yaml")
    becomes(lambda: running(a), ["t4"] * 4)
    becomes(lambda: usage(a, "borrowed"), {("t4", CORE): 200, ("t4", MEMORY): 30720})

    submit(b, training("own", 2))
    becomes(lambda: (running(b), a.pods()), (["t4"] * 2, {}))
    job = a.get("/apis/batch/v1/namespaces/team-a/jobs/training")
    assert (job["spec"]["suspend"], job["status"].get("failed")) == (True, None)

    b.kubectl("delete", "job", "own")
    becomes(lambda: running(a), ["t4"] * 4)


def test_a_job_that_names_no_model_gets_the_first_flavour_with_room(teams):
    a, b = teams
    submit(a, training("first", 2, nodeSelector={}))
    becomes(lambda: running(a), ["t4"] * 2)
    submit(b, training("second", 3, nodeSelector={}))
    becomes(lambda: running(b), ["a100"] * 3)


def test_an_admitted_gang_that_the_cards_cannot_take_holds_none_of_them(teams):
    """Kueue's sum says that 6 x 60 core fit four cards."""
    a, _ = teams
    job = training("shares", 6)
    job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {CORE: 60, MEMORY: 1024}
    submit(a, job)
    becomes(lambda: len(a.pods()), 6)
    a.pending(min(a.pods()), "needs 6 pods together; 6 exist, and 4 fit")
    becomes(lambda: usage(a).get(("t4", CORE)), 360)
    assert a.core_in_status() == {}


def test_a_job_is_counted_as_written_and_a_deployment_as_qgpu_admitted_its_pods(teams):
    a, b = teams
    job = training("in-gibibytes", 1)
    job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {MEMORY: "4Gi"}
    submit(a, job)
    eventually(lambda: f"insufficient quota for {MEMORY}" in why_queued(a))

    template = pod("", None, "4Gi", labels={"app": "service"})
    spec = {
        "selector": {"matchLabels": {"app": "service"}},
        "template": {key: template[key] for key in ("metadata", "spec")},
    }
    metadata = {"name": "service", "labels": QUEUED}
    submit(b, {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    becomes(lambda: running(b), ["t4"])
    becomes(lambda: usage(b), {("t4", CORE): 1, ("t4", MEMORY): 4096})
    assert a.pods() == {}


def test_a_job_for_nvidias_plugin(teams):
    a, b = teams
    a.kubectl("apply", "-f", RECIPE / "nvidia.yaml")
    becomes(lambda: running(a), ["t4"])
    assert granted(a) == [(100, 15360)] * 2
    becomes(lambda: usage(a), {("t4", CORE): 200})

    b.kubectl("apply", "-f", RECIPE / "hami.yaml")
    eventually(lambda: re.search(r"nvidia.com/gpu(mem|cores) unavailable", why_queued(b)))


def test_a_job_for_hami(teams, kueue):
    a, _ = teams
    kueue.reconfigure(RECIPE / "config-hami.yaml")
    try:
        a.kubectl("apply", "-f", RECIPE / "hami.yaml")
        becomes(lambda: running(a), ["t4"])
        assert granted(a) == [(30, 3000)] * 2
        becomes(lambda: usage(a), {("t4", CORE): 60, ("t4", MEMORY): 6000})
    finally:
        kueue.reconfigure(RECIPE / "config.yaml")


def test_the_page_shows_the_recipes_own_lines():
    files = [re.sub(r"(?m)^ +", "", path.read_text()) for path in RECIPE.iterdir()]
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/how-to/kueue.md").read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        assert any(re.sub(r"(?m)^ +", "", block) in text for text in files), block


def test_kueue_shares_the_compilation_of_kubernetes_libraries():
    """One module of another version would have most of them compiled again, which takes minutes."""
    module, template = built_kueue() / "module", "{{with .Module}}{{.Path}} {{.Version}}{{end}}"
    ours, theirs = (
        dict(line.split() for line in run_go(find_go(), *where).splitlines() if len(line.split()) == 2)
        for where in (
            (SOURCE, "list", "-deps", "-f", template, "."),
            (module, "list", TAGS, "-deps", "-f", template, f"{KUEUE}/cmd/kueue"),
        )
    )
    shared = ours.keys() & theirs.keys()
    assert "k8s.io/client-go" in shared
    assert {name: theirs[name] for name in shared} == {name: ours[name] for name in shared}
