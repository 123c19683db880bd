"""Starting a sandbox for tests, and reaching into it."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from rich.console import Console

from qgpu.kubelet.checkpoint import read_checkpoint
from qgpu.kubelet.deviceplugin_pb2 import ContainerAllocateResponse
from qgpu_sandbox.control_plane import ETCD_URL
from qgpu_sandbox.programs import ProgramsUnavailable, install, kubernetes_programs
from qgpu_sandbox.sandbox import Options, Sandbox
from qgpu_sandbox.supervisor import write_atomically
from tests.support.kube import Kube, allocation
from tests.support.proxy import Relay
from tests.support.waiting import eventually

QGPU = Path(sys.executable).with_name("qgpu")


def _or_skip(installing):
    try:
        return asyncio.run(installing)
    except ProgramsUnavailable as error:
        pytest.skip(str(error))


def kubernetes_bin(version=None):
    return _or_skip(kubernetes_programs(Console(stderr=True), version))


def helm_bin(version):
    return _or_skip(install(f"helm-{version}", [f"kubernetes-helm={version}"], Console(stderr=True))) / "helm"


def qgpu(*arguments, env=None, program=QGPU, cwd=None):
    environment = {**os.environ, **{key: str(value) for key, value in (env or {}).items()}}
    return subprocess.run(
        [program, *map(str, arguments)], env=environment, cwd=cwd, capture_output=True, text=True, check=False
    )


class Lab(Sandbox):
    """A sandbox with the handles that tests need."""

    @classmethod
    @contextlib.contextmanager
    def started(cls, directory, plan, **options):
        kubernetes_bin(options.get("kubernetes"))
        lab = cls(directory)
        _or_skip(lab.up(plan, Console(quiet=True), Options(owner_pid=os.getpid(), **options)))
        try:
            yield lab
        finally:
            lab.down()

    def kube(self):
        return Kube(self.kubeconfig, self.kubectl)

    def assert_no_tracebacks(self):
        for path in map(self.supervisor.log, self.supervisor.names()):
            assert "Traceback" not in path.read_text(), f"see {path}"

    def kill_and_restart(self, component):
        asyncio.run(self.restart(component))

    def wait(self):
        asyncio.run(self.wait_until_ready())

    @contextlib.contextmanager
    def stopped(self, name, number=signal.SIGKILL):
        self.supervisor.keep_down(name)
        try:
            self.supervisor.send(name, number)
            eventually(lambda: self.supervisor.pid(name) is None)
            yield
        finally:
            self.supervisor.keep_down(name, False)

    @contextlib.contextmanager
    def paused(self, *names):
        try:
            for name in names:
                self.supervisor.send(name, signal.SIGSTOP)
            yield
        finally:
            for name in names:
                self.supervisor.send(name, signal.SIGCONT)

    def program(self, name):
        return json.loads((self.directory / f"run/{name}.json").read_text())

    def relaunch(self, name, argv=None, env=None):
        """Kills a program, and has it come back with other arguments or more variables."""
        program = self.program(name)
        self.supervisor.start(name, argv or program["argv"], {**program["env"], **(env or {})})
        old = self.supervisor.send(name, signal.SIGKILL)
        eventually(lambda: self.supervisor.pid(name) not in (old, None))

    def relay_for(self, *names):
        """Puts a relay between these programs and the API server."""
        relay = Relay(int(self.kube().server.rpartition(":")[2]))
        for name in names:
            copy = self.directory / f"pki/relayed-{name}.kubeconfig"
            shutil.copy(self.directory / self.program(name)["env"]["KUBECONFIG"], copy)
            relay.redirect(copy)
            self.relaunch(name, env={"KUBECONFIG": str(copy)})
        return relay

    def balance_webhooks(self):
        """Has admission reach whichever replica is up."""
        relay = Relay(*(replica.webhook_port for replica in self.record().replicas))
        kube = self.kube()
        for kind in ("mutating", "validating"):
            path = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/qgpu"
            webhooks = kube.get(path)["webhooks"]
            for webhook in webhooks:
                client = webhook["clientConfig"]
                client["url"] = re.sub(r":\d+/", f":{relay.port}/", client["url"])
            kube.patch(path, {"webhooks": webhooks})
        return relay

    def compact(self, revision):
        etcdctl = [
            self.kubectl.resolve().with_name("etcdctl"),
            f"--endpoints={ETCD_URL}",
            "compact",
            str(revision),
        ]
        done = subprocess.run(etcdctl, cwd=self.directory, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or "has been compacted" in done.stderr, done.stderr

    def leader(self):
        """The replica that leads, if exactly one says so."""
        leading = []
        for replica in self.record().replicas:
            with contextlib.suppress(requests.RequestException):
                if requests.get(f"http://127.0.0.1:{replica.readiness_port}/leader", timeout=1).ok:
                    leading.append(replica)
        return leading[0] if len(leading) == 1 else None

    def log(self, name, message=None):
        lines = self.supervisor.log(name).read_text().splitlines()
        records = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
        return [record for record in records if message in (None, record["message"])]

    @contextlib.contextmanager
    def editing_cards(self, node):
        path = self.node_dir(node) / "simulated.json"
        cards = json.loads(path.read_text())
        yield cards
        write_atomically(path, json.dumps(cards).encode())

    def assert_handed_over(self, pods):
        """kubelet was told exactly the cards in each pod's annotation."""
        told = {
            (entry.pod_uid, entry.container): ContainerAllocateResponse.FromString(entry.answer)
            for node in self.record().nodes
            for entry in read_checkpoint(self.node_dir(node.name))
        }
        for pod in pods:
            for name, grants in allocation(pod).items():
                cards = told[pod["metadata"]["uid"], name].envs["QGPU_UUIDS"].split(",")
                assert cards == [grant["uuid"] for grant in grants], pod["metadata"]["name"]


def can_name_hosts():
    """Whether a sandbox can have two replicas here."""
    command = ["unshare", *["--user", "--map-root-user"] * (os.geteuid() != 0), "--uts", "true"]
    return (
        bool(shutil.which("unshare"))
        and subprocess.run(command, capture_output=True, check=False).returncode == 0
    )
