"""A real IPv6 control plane for real Helm releases, in a network namespace of its own.

The API server dials a webhook's Service, which must not lead anywhere outside the test.
There is no kubelet. `Cluster.start` runs a container's command as a plain process.
"""

import asyncio
import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import yaml

from qgpu.kube.client import Api
from qgpu_cli.commands.doctor.examination import examine
from qgpu_sandbox.control_plane import ControlPlane
from qgpu_sandbox.supervisor import Supervisor
from tests.support.builders import ROOT
from tests.support.commands import run
from tests.support.kube import NODES, Kube
from tests.support.sandboxes import helm_bin, kubernetes_bin
from tests.support.waiting import eventually
from tools import packages

NAMESPACE = "gpus"
_CLONE_NEWNET = 0x40000000
_CRITICAL = ["system-node-critical", "system-cluster-critical"]
# As GKE has it.
_QUOTA_RULE = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "ResourceQuotaConfiguration",
    "limitedResources": [
        {
            "resource": "pods",
            "matchScopes": [{"scopeName": "PriorityClass", "operator": "In", "values": _CRITICAL}],
        }
    ],
}


@contextlib.contextmanager
def private_network():
    """Holds this thread, and all that it starts meanwhile, to a network that has only loopback."""
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("a network namespace needs root on Linux")
    if missing := packages.ensure("node"):
        pytest.skip(f"it needs Debian's packages {', '.join(missing)}")
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as outside:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip("it needs the right to make a network namespace")
        try:
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


class _IPv6Plane(ControlPlane):
    def write_kubeconfig(self, path, user):
        super().write_kubeconfig(path, user)
        path.write_text(path.read_text().replace(f"//{self.address}:", f"//[{self.address}]:"))


class Cluster:
    ADDRESS = "fd00:77::1"
    """Of the API server, and of every pod."""

    @classmethod
    @contextlib.contextmanager
    def started(cls, directory):
        cluster = cls(directory)
        with private_network():
            run("ip", "address", "add", cls.ADDRESS, "dev", "lo")
            cluster.supervisor.launch(os.getpid())
            try:
                cluster._start()
                yield cluster
            finally:
                cluster.supervisor.shut_down()

    def __init__(self, directory):
        self.directory, self.supervisor = directory, Supervisor(directory)
        self.plane = _IPv6Plane(directory, kubernetes_bin(), 6443, self.ADDRESS)
        self.minor = int(self.plane.version().split(".")[1])
        self.commands = {
            "kube-scheduler": self.plane.programs / "kube-scheduler",
            "qgpu-operator": Path(sys.executable).with_name("qgpu-operator"),
        }
        self._helms = {version: helm_bin(version) for version in (3, 4)}

    def _start(self):
        admission = {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": [{"name": "ResourceQuota", "configuration": _QUOTA_RULE}],
        }
        (self.directory / "admission.yaml").write_text(yaml.safe_dump(admission))
        flags = [
            "--service-cluster-ip-range=fd00:96::/112",
            "--admission-control-config-file=admission.yaml",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--enable-aggregator-routing",
        ]
        asyncio.run(self.plane.start(flags, ["--controllers=*,-nodelifecycle"]))
        stock = [self.plane.programs / "kube-scheduler", "--kubeconfig=kubeconfig", "--secure-port=0"]
        self.supervisor.start("default-scheduler", [*stock, "--leader-elect=false"])
        self.kube = Kube(self.plane.kubeconfig, self.plane.programs / "kubectl")
        self.kube.enter_namespace(NAMESPACE)
        room = {"cpu": "64", "memory": "64Gi", "pods": "99"}
        for name in ("one", "two"):
            labels = {"qgpu-device-enable": "enable", "kubernetes.io/hostname": name}
            status = {"capacity": room, "allocatable": room}
            self.kube.post(NODES, {"metadata": {"name": name, "labels": labels}, "status": status})

    def emulate(self, minor):
        """Restarts the API server as that version."""
        argv = yaml.safe_load((self.directory / "run/apiserver.json").read_text())["argv"]
        argv = [word for word in argv if not word.startswith("--emulated-version")]
        self.supervisor.start("apiserver", [*argv, f"--emulated-version=1.{minor}"])
        self.supervisor.send("apiserver", signal.SIGKILL)

        def emulates():
            assert self.answers("/readyz", self.kube.server, self.kube.session)
            return self.kube.get("/version")["emulationMinor"] == str(minor)

        eventually(emulates)

    @staticmethod
    def answers(path, origin, session=None):
        session = session or requests.Session()
        session.trust_env = False
        try:
            return session.get(origin + path, verify=False, timeout=5).ok
        except requests.RequestException:
            return False

    def shell(self, command, helm):
        """Runs a command as a user of that Helm would, in the repository."""
        path = os.pathsep.join(map(str, [self._helms[helm].parent, self.plane.programs, os.defpath]))
        env = {"PATH": path, "HOME": str(self.directory), "KUBECONFIG": str(self.plane.kubeconfig)}
        return subprocess.run(
            command, shell=True, cwd=ROOT, env=env, capture_output=True, text=True, check=False
        )

    def must(self, command, helm):
        done = self.shell(command, helm)
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        return done.stdout

    def release(self, *settings, helm=4, chart="charts/qgpu", flags=""):
        given = " ".join(f"--set '{setting}'" for setting in settings)
        return self.must(f"helm upgrade --install shares {chart} -n {NAMESPACE} {given} {flags}", helm)

    def clear(self):
        for name in self.supervisor.names():
            if name.startswith("pod-"):
                self.stop(name)
        self.must(f"helm uninstall shares -n {NAMESPACE} --no-hooks --ignore-not-found", 4)
        self.kube.kubectl("delete", "leases,secrets,events", "--all", "--wait=false")

        def empty():
            self.kube.delete(self.kube.path(), gracePeriodSeconds=0)
            return not (
                self.kube.pods() or self.kube.items(f"/apis/apps/v1/namespaces/{NAMESPACE}/replicasets")
            )

        eventually(empty)

    def pods(self, component):
        pods = self.kube.items(self.kube.path(), labelSelector=f"app.kubernetes.io/component={component}")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def findings(self):
        """What doctor reports, by "reason subject"."""

        async def look():
            async with Api(self.plane.kubeconfig) as api:
                return await examine(api, None, "default", 0, strict=False)

        checks = asyncio.run(look()).checks
        return {f"{each.reason} {each.subject}": each for check in checks for each in check.findings}

    def start(self, pod_name, container_name, *flags):
        """Runs a container's command with its variables filled in, and its volumes in the directory."""
        pod, name = self.kube.pod(pod_name), f"pod-{pod_name}-{container_name}"
        container, metadata = _container(pod, container_name), pod["metadata"]
        fields = {f"metadata.annotations['{key}']": text for key, text in metadata["annotations"].items()}
        fields["metadata.name"] = pod_name
        env = {
            each["name"]: each.get("value") or fields.get(each["valueFrom"]["fieldRef"]["fieldPath"], "")
            for each in container.get("env", [])
        }
        home = self.directory / pod_name
        (home / "run/qgpu").mkdir(parents=True, exist_ok=True)
        kubeconfig, account = home / "kubeconfig", pod["spec"]["serviceAccountName"]
        token = self.kube.post(self.kube.path("serviceaccounts", f"{account}/token"), {"spec": {}})
        self.plane.write_kubeconfig(kubeconfig, {"token": token["status"]["token"]})

        def local(text):
            text = re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], text)
            return text.replace("/etc/qgpu", str(home)).replace("/run/qgpu", f"{home}/run/qgpu")

        stored = self.kube.get(self.kube.path("configmaps", "qgpu-scheduler"))["data"]["config.yaml"]
        configuration = yaml.safe_load(local(stored))
        configuration["clientConnection"]["kubeconfig"] = str(kubeconfig)
        (home / "config.yaml").write_text(yaml.safe_dump(configuration))
        program, *words = map(local, container["command"] + container.get("args", []))
        self.supervisor.log(name).touch()
        self.supervisor.keep_down(name, False)
        self.supervisor.start(
            name, [self.commands[program], *words, *flags], {**env, "KUBECONFIG": str(kubeconfig)}
        )
        return name

    def stop(self, name):
        self.supervisor.keep_down(name)
        self.supervisor.send(name, signal.SIGKILL)
        eventually(lambda: self.supervisor.pid(name) is None)

    def passes(self, pod, container_name, probe, host=f"[{ADDRESS}]"):
        asked = _container(pod, container_name)[f"{probe}Probe"]["httpGet"]
        return self.answers(asked["path"], f"{asked['scheme'].lower()}://{host}:{asked['port']}")

    def report_ready(self, pod):
        status = {
            "phase": "Running",
            "podIP": self.ADDRESS,
            "podIPs": [{"ip": self.ADDRESS}],
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        self.kube.patch(self.kube.path(name=f"{pod['metadata']['name']}/status"), {"status": status})


def _container(pod, name):
    return next(
        each for each in pod["spec"]["initContainers"] + pod["spec"]["containers"] if each["name"] == name
    )
