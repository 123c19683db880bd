"""Each of doctor's checks, shown by breaking what it checks."""

import asyncio
import base64
import contextlib
import itertools
import json
import signal
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from qgpu.kube.client import Api
from qgpu_cli.commands.doctor.checks import CHECKS
from qgpu_cli.commands.doctor.examination import examine
from qgpu_sandbox.topology import uniform
from tests.support.accounts import kubeconfig_with
from tests.support.builders import ALLOCATION, ROOT, on_node, pod, with_cpu
from tests.support.commands import run
from tests.support.kube import GPUS, LEASE, NODES, condition
from tests.support.sandboxes import helm_bin, qgpu
from tests.support.waiting import becomes, eventually

PLAN = uniform(2, 2, "T4")
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
MUTATING = f"{ADMISSION}/mutatingwebhookconfigurations"
SECRET = "/api/v1/namespaces/qgpu-system/secrets/qgpu-webhook-tls"
OPERATOR = "/apis/apps/v1/namespaces/qgpu-system/deployments/qgpu-operator"
PLUGIN = "/apis/apps/v1/namespaces/qgpu-system/daemonsets/qgpu-device-plugin"
COMPONENTS = "/api/v1/namespaces/qgpu-system/pods"


def diagnose(lab, seconds=0):
    async def look():
        async with Api(lab.kubeconfig) as api:
            return await examine(api, None, "default", seconds, strict=False)

    return asyncio.run(look())


def finds(lab, *expected):
    """Waits until doctor reports each "check reason severity subject", and returns those findings."""

    def check():
        found = {
            f"{check.name} {each.reason} {each.severity} {each.subject}": each
            for check in diagnose(lab).checks
            for each in check.findings
        }
        assert set(expected) <= set(found)
        assert all(each.fix and each.message for each in found.values())
        return [found[key] for key in expected]

    return eventually(check)


def is_healthy(lab):
    becomes(lambda: [finding for check in diagnose(lab).checks for finding in check.findings], [])


@contextlib.contextmanager
def removed(kube, collection, name):
    stored = kube.get(f"{collection}/{name}")
    kube.delete(f"{collection}/{name}")
    try:
        yield
    finally:
        kube.post(collection, {**stored, "metadata": {"name": name}})


def certificate(begins_days, ends_days):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "other")])
    life = now + timedelta(days=begins_days), now + timedelta(days=ends_days)
    signed = x509.CertificateBuilder(name, name, key.public_key(), 1, *life).sign(key, hashes.SHA256())
    return base64.b64encode(signed.public_bytes(serialization.Encoding.PEM)).decode()


def test_a_healthy_cluster_passes_while_pods_come_and_go(kube, lab):
    stop, numbers = threading.Event(), itertools.count()

    def churn():
        while not stop.is_set():
            name = f"brief-{next(numbers)}"
            kube.create(pod(name, 20))
            kube.running(name)
            kube.remove(name)

    workers = [threading.Thread(target=churn) for _ in range(3)]
    for worker in workers:
        worker.start()
    try:
        eventually(lambda: not diagnose(lab).passed)  # one look alone is fooled
        done = qgpu("doctor", "--strict", "--wait=60", "--kubeconfig", lab.kubeconfig)
    finally:
        stop.set()
        for worker in workers:
            worker.join()
    assert done.returncode == 0, done.stdout
    assert done.stdout.endswith("Checks: 10 ok, 3 not applicable.\n")


def test_cards_that_other_pods_have_stranded(kube, lab):
    cpus = int(kube.get(f"{NODES}/gpu-1")["status"]["allocatable"]["cpu"])
    kube.run(with_cpu("usual", 100, 4, **on_node("gpu-1")))
    kube.create(
        with_cpu("modest", None, cpus - 8, **on_node("gpu-1")),
        with_cpu("greedy", None, cpus - 6, **on_node("gpu-2")),
    )
    (finding,) = finds(lab, "stranded-cards StrandedCards warning node gpu-2")
    assert finding.message.startswith("1 empty card cannot take a usual GPU pod (4 CPUs")
    assert finding.message.endswith(f"{kube.namespace}/greedy")
    assert "place-cpu-pods=true" in finding.fix


def test_a_competing_plugin_and_the_exit_code(kube, lab):
    def offer(count):
        resources = {"nvidia.com/gpu": count}
        kube.patch(f"{NODES}/gpu-2/status", {"status": {"capacity": resources, "allocatable": resources}})

    offer("2")
    table = qgpu("doctor", "--wait=1", "--kubeconfig", lab.kubeconfig)
    data = qgpu("doctor", "--wait=0", "-o", "json", "--kubeconfig", lab.kubeconfig)
    offer(None)
    assert (table.returncode, data.returncode) == (1, 1)
    assert "competing-plugins\n    node gpu-2: it also offers nvidia.com/gpu" in table.stdout
    assert "Fix: stop the other device plugin" in table.stdout
    report = json.loads(data.stdout)
    assert [check["name"] for check in report["checks"]] == list(CHECKS)
    assert report["passed"] is False
    assert report["checks"][7]["findings"][0]["reason"] == "CardsOfferedTwice"


def test_what_may_not_be_read_is_not_checked(kube, tmp_path):
    viewer = kubeconfig_with(kube, tmp_path, "viewer", "qgpu-viewer")
    done = qgpu("doctor", "--strict", "-o", "json", "--kubeconfig", viewer)
    unchecked = {
        c["name"]: c["notes"] for c in json.loads(done.stdout)["checks"] if c["status"] == "not checked"
    }
    assert unchecked == {
        "webhook": ["you may not create pods, which a dry run needs"],
        "certificate": ['you may not get "secrets"'],
    }
    assert (done.returncode, qgpu("doctor", "--kubeconfig", viewer).returncode) == (1, 0)

    refused = qgpu("doctor", "--kubeconfig", kubeconfig_with(kube, tmp_path, "nobody"))
    assert (refused.returncode, refused.stderr.count("\n"), refused.stdout) == (2, 1, "")
    assert "qgpu-viewer" in refused.stderr


def test_a_failed_card_with_pods_is_to_be_drained(kube, lab):
    kube.run(with_cpu("both", 200, 1, **on_node("gpu-1")))
    with lab.editing_cards("gpu-1") as cards:
        cards[1]["lost"] = True
    (lost,) = finds(lab, "driver Lost failed card gpu-1/1")
    with lab.editing_cards("gpu-1") as cards:
        cards[1]["lost"] = False
    assert lost.fix.endswith("qgpu drain gpu-1/1")
    is_healthy(lab)


def test_the_driver_a_card_and_the_plugin(kube, lab):
    with lab.editing_cards("gpu-1") as cards:
        cards[1]["lost"] = True
    driver = lab.node_dir("gpu-2") / "simulated.json"
    away = driver.rename(driver.with_name("away"))
    _, lost = finds(lab, "driver NoDriver failed node gpu-2", "driver Lost failed card gpu-1/1")
    assert "dmesg" in lost.fix
    assert "qgpu drain" not in lost.fix, "it has no pods"
    away.rename(driver)
    with lab.editing_cards("gpu-1") as cards:
        cards[1]["lost"] = False
    is_healthy(lab)

    kube.post(NODES, {"metadata": {"name": "new", "labels": {"qgpu-device-enable": "enable"}}})
    down = {"conditions": [{"type": "Ready", "status": "False"}]}
    kube.post(
        NODES, {"metadata": {"name": "down", "labels": {"qgpu-device-enable": "enable"}}, "status": down}
    )
    with lab.stopped("plugin-gpu-1", signal.SIGTERM), lab.stopped("plugin-gpu-2"):
        finds(
            lab,
            "components PluginStopped failed node gpu-1",
            "accounts CapacityDiffers failed node gpu-2",
            "components PluginSilent warning node new",
            "components NodeNotReady warning node down",
        )
    kube.kubectl("delete", "node", "new", "down")


def test_the_toolkit_and_containers_without_the_limiter(kube, lab, tmp_path):
    (tmp_path / "config.toml").write_text("")
    (tmp_path / "libqgpu.so").write_text("never loaded")
    argv = lab.program("plugin-gpu-1")["argv"]
    flags = [f"--toolkit-config={tmp_path}/config.toml", f"--limiter={tmp_path}/libqgpu.so"]
    kube.run(pod("loose", 20, **on_node("gpu-1")))
    lab.relaunch("plugin-gpu-1", [*argv, *flags, "--handover=volume-mounts"])
    try:
        lab.wait()
        toolkit, loose = finds(
            lab, "toolkit HandoverIgnored failed node gpu-1", "enforcement ContainersEscape failed node gpu-1"
        )
    finally:
        lab.relaunch("plugin-gpu-1", argv)
    assert "nvidia-ctk config" in toolkit.fix
    assert f"{kube.namespace}/loose" in loose.message


def test_pods_objects_and_capacity_that_disagree(kube, lab):
    assert kube.run(pod("first", 60)) == "gpu-1/0"
    assert kube.run(pod("second", 60)) == "gpu-1/1"
    kube.run(pod("third", 60))
    kube.run(pod("fourth", 60))
    is_healthy(lab)  # a pod can run before its card's status is written
    uuids = {card: gpu["spec"]["uuid"] for card, gpu in kube.gpus().items()}

    def rewrite(name, old, new):
        text = kube.pod(name)["metadata"]["annotations"][ALLOCATION].replace(old, new)
        kube.as_operator().patch(
            kube.path(name=name) + "/status", {"metadata": {"annotations": {ALLOCATION: text}}}
        )

    with lab.paused("operator"):
        rewrite("second", uuids["gpu-1/1"], uuids["gpu-1/0"])
        rewrite("third", "GPU-", "GPU-0")
        rewrite("fourth", "{", "[")
        orphan = {"nodeName": "gone", "index": 0, "uuid": "GPU-00000000", "model": "T4", "memoryMiB": 1}
        kube.post(
            GPUS, {"apiVersion": "qgpu.io/v1alpha1", "kind": "GPU", "metadata": {"name": "x"}, "spec": orphan}
        )
        with (
            removed(kube, MUTATING, "qgpu"),
            removed(kube, f"{ADMISSION}/validatingwebhookconfigurations", "qgpu"),
        ):
            finds(
                lab,
                "accounts Overfilled failed card gpu-1/0",
                f"accounts StatusDrift failed card gpu-1/0, pod {kube.namespace}/second",
                f"accounts StatusDrift failed card gpu-1/1, pod {kube.namespace}/second",
                f"accounts UnknownCard failed pod {kube.namespace}/third",
                f"accounts NoAllocation failed pod {kube.namespace}/fourth",
                "accounts NoSuchNode failed GPU x",
                "webhook Missing failed mutating webhook pods.qgpu.io",
                "webhook Missing failed validating webhook pods.qgpu.io",
                "webhook NotCalled failed webhook pods.qgpu.io",
            )
    kube.delete(f"{GPUS}/x")


class Rerouting(BaseHTTPRequestHandler):
    """A webhook that sends every pod to another scheduler."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = json.dumps([{"op": "add", "path": "/spec/schedulerName", "value": "other"}]).encode()
        answer = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        review["response"] = {**answer, "patch": base64.b64encode(patch).decode()}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


def test_a_later_webhook_that_undoes_qgpus(kube, lab, tmp_path):
    secret, webhooks = kube.get(SECRET)["data"], kube.get(f"{MUTATING}/qgpu")["webhooks"]
    (ours,) = (each for each in webhooks if each["name"] == "pods.qgpu.io")
    (tmp_path / "pem").write_bytes(base64.b64decode(secret["tls.crt"]) + base64.b64decode(secret["tls.key"]))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pem")
    with HTTPServer(("127.0.0.1", 0), Rerouting) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = {**ours["clientConfig"], "url": f"https://127.0.0.1:{server.server_port}"}
        later = {**ours, "name": "later.example.com", "clientConfig": address}
        kube.post(MUTATING, {"metadata": {"name": "rerouting"}, "webhooks": [later]})
        try:
            (found,) = finds(lab, "webhook Overridden failed webhook pods.qgpu.io")
        finally:
            kube.delete(f"{MUTATING}/rerouting")
            server.shutdown()
    assert "/spec/schedulerName" in found.message
    is_healthy(lab)


def test_the_operator_and_its_certificate(kube, lab):
    good, webhooks = kube.get(SECRET)["data"], kube.get(f"{MUTATING}/qgpu")["webhooks"]
    secret = "Secret qgpu-system/qgpu-webhook-tls"

    def trust(bundle):
        changed = [
            {**each, "clientConfig": {**each["clientConfig"], "caBundle": bundle}} for each in webhooks
        ]
        kube.patch(f"{MUTATING}/qgpu", {"webhooks": changed})

    with lab.stopped("operator"), removed(kube, f"{ADMISSION}/validatingadmissionpolicies", "qgpu-own-node"):
        kube.patch(kube.gpu_path("gpu-1/0") + "/status", {"status": {"allocated": {"core": 7}}})
        kube.patch(SECRET, {"data": {"tls.crt": certificate(-80, 10)}})
        finds(
            lab,
            "webhook Unreachable failed webhook pods.qgpu.io",
            "accounts StatusDrift failed card gpu-1/0, total",
            "components Missing failed ValidatingAdmissionPolicy qgpu-own-node",
            f"certificate RenewalOverdue warning {secret}",
            "certificate NotTrusted failed mutating webhook pods.qgpu.io",
        )
        kube.patch(SECRET, {"data": {"tls.crt": certificate(-90, -1)}})
        trust(certificate(1, 90))
        finds(
            lab,
            f"certificate Expired failed {secret}",
            "certificate NotYetValid failed mutating webhook pods.qgpu.io",
        )
        kube.patch(SECRET, {"data": {"tls.crt": None}})
        trust(None)
        finds(
            lab,
            f"certificate NoCertificate failed {secret}",
            "certificate NoAuthority failed mutating webhook pods.qgpu.io",
        )
        kube.patch(SECRET, {"data": good})
    lab.wait()
    is_healthy(lab)


def test_the_leader(kube, lab):
    with lab.stopped("scheduler"):
        kube.patch(LEASE, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})  # spares waiting it out
        (stale,) = finds(lab, "leader NoLeader failed Lease qgpu-system/qgpu-scheduler")
        assert "has stopped renewing it" in stale.message
        kube.patch(LEASE, {"spec": {"holderIdentity": ""}})
        assert (
            "nobody holds it"
            in finds(lab, "leader NoLeader failed Lease qgpu-system/qgpu-scheduler")[0].message
        )


@pytest.fixture
def chart(kube):
    """The chart's two workloads, whose pods the stand-in kubelet reports as ready."""
    version = kube.get("/version")["gitVersion"]
    rendered = run(
        helm_bin(3), "template", ROOT / "charts/qgpu", "-n", "qgpu-system", "--kube-version", version
    )
    workloads = [
        each for each in yaml.safe_load_all(rendered) if each and each["kind"] in ("Deployment", "DaemonSet")
    ]
    kube.kubectl("create", "-n", "qgpu-system", "-f", "-", stdin=yaml.safe_dump_all(workloads))
    becomes(lambda: [condition(each, "Ready").get("status") for each in kube.items(COMPONENTS)], ["True"] * 4)
    yield int(version.split(".")[1])
    kube.kubectl(
        "delete", "-n", "qgpu-system", "--ignore-not-found", "-f", "-", stdin=yaml.safe_dump_all(workloads)
    )


def test_the_charts_workloads_and_version_skew(kube, lab, chart):
    def scheduler(tag, **annotations):
        container = {"name": "kube-scheduler", "image": f"mirror:5000/kube-scheduler:{tag}"}
        template = {"metadata": {"annotations": annotations}, "spec": {"containers": [container]}}
        kube.call(
            "PATCH",
            OPERATOR,
            {"spec": {"paused": True, "template": template}},
            "application/strategic-merge-patch+json",
        )

    # The Lease is held by the sandbox's own scheduler, which is no pod.
    faults = {
        check.name: [each.reason for each in check.findings]
        for check in diagnose(lab).checks
        if check.status != "ok"
    }
    assert faults == {"leader": ["ForeignLeader"], "toolkit": [], "enforcement": []}

    crashing = {
        "conditions": [{"type": "Ready", "status": "False"}],
        "containerStatuses": [{"name": "c", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}],
    }
    subjects = {}
    for part in ("operator", "device-plugin"):
        victim = kube.items(COMPONENTS, labelSelector=f"app.kubernetes.io/component={part}")[0]
        kube.patch(f"{COMPONENTS}/{victim['metadata']['name']}/status", {"status": crashing})
        subjects[part] = f"pod {victim['metadata']['name']} on {victim['spec']['nodeName']}"
    scheduler(f"v1.{chart - 1}.0")
    finds(
        lab,
        f"components PodNotReady warning {subjects['operator']}",
        f"components PodNotReady failed {subjects['device-plugin']}",
        "scheduler-version SchedulerBehind warning kube-scheduler",
    )
    stuck = [{"name": "kube-scheduler", "ready": False, "state": {"running": {}}}]
    replica = subjects["operator"].split()[1]
    kube.patch(f"{COMPONENTS}/{replica}/status", {"status": {"containerStatuses": stuck}})
    (waiting,) = finds(lab, f"components PodNotReady warning {subjects['operator']}")
    assert "kube-scheduler runs, but has not read the cluster" in waiting.message

    def skew():
        (check,) = (each for each in diagnose(lab).checks if each.name == "scheduler-version")
        return [(each.reason, each.severity) for each in check.findings]

    # A newer stock scheduler emulates the cluster, and so does the framework's within its versions.
    for tag, compiled, clusters, expected in (
        (f"v1.{chart + 1}.0", None, None, []),
        (f"v1.{chart + 4}.0", None, None, [("SchedulerAhead", "failed")]),
        ("0.1.0", f"1.{chart + 3}.0", f"1.{chart},1.{chart + 1}", []),
        ("0.1.0", f"1.{chart + 3}.0", f"1.{chart + 1}", [("SchedulerAhead", "failed")]),
        ("0.1.0", f"1.{chart - 1}.0", f"1.{chart - 1}", [("SchedulerBehind", "failed")]),
    ):
        scheduler(tag, **{"qgpu.io/scheduler-version": compiled, "qgpu.io/scheduler-clusters": clusters})
        assert skew() == expected or (chart < 32 and not compiled), (tag, compiled, clusters)
    scheduler(
        f"v1.{chart - 2}.0-eks-1", **{"qgpu.io/scheduler-version": None, "qgpu.io/scheduler-clusters": None}
    )
    kube.patch(
        PLUGIN, {"spec": {"template": {"spec": {"containers": [{"name": "device-plugin", "image": "old"}]}}}}
    )
    finds(
        lab,
        "scheduler-version SchedulerBehind failed kube-scheduler",
        "components MixedVersions warning DaemonSet qgpu-device-plugin",
    )
    scheduler("0.1.0", **{"qgpu.io/scheduler-version": f"1.{chart + 1}.0"})
    kube.patch(OPERATOR, {"spec": {"replicas": 0}})
    kube.delete(PLUGIN)
    finds(
        lab,
        "scheduler-version SchedulerAhead failed kube-scheduler",
        "components OperatorDown failed Deployment qgpu-operator",
        "components Missing failed DaemonSet qgpu-device-plugin",
    )


def test_a_cluster_without_gpu_nodes_and_then_without_qgpu(lab):
    """Last, because it takes the sandbox apart."""
    kube = lab.kube()
    for name in ("operator", "plugin-gpu-1", "plugin-gpu-2", "kubelet"):
        lab.supervisor.keep_down(name)
        lab.supervisor.send(name, signal.SIGKILL)
    kube.kubectl("delete", "nodes", "--all")
    finds(lab, "components NoGPUNodes failed the cluster")
    kube.kubectl("delete", "crd", "gpus.qgpu.io")
    for command, code in (
        (["doctor"], 2),
        (["status"], 1),
        (["status", "-w"], 1),
        (["explain", "-f", ROOT / "examples/share.yaml"], 1),
    ):
        done = qgpu(*command, "--kubeconfig", lab.kubeconfig)
        assert (done.returncode, done.stderr.count("\n")) == (code, 1), done.stderr
        assert "qGPU is not installed" in done.stderr
