"""A sandbox cut down to etcd, the API server, one scheduler and the operator, and the gauges on it."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import requests
import yaml
from google.protobuf.wrappers_pb2 import BytesValue
from rich.console import Console

from benchmarks.scheduling.world import NAMESPACE, SOFT, World
from qgpu_sandbox import manifests
from qgpu_sandbox.control_plane import ETCD_URL
from qgpu_sandbox.framework import framework_scheduler
from qgpu_sandbox.topology import uniform
from tests.support.kube import GPUS, LEASE, NODES, Refused
from tests.support.prometheus import samples
from tests.support.sandboxes import Lab, kubernetes_bin
from tests.support.waiting import eventually

PROGRAMS = ("etcd", "apiserver", "scheduler", "operator")
PATIENCE = 900
_TICK_SECONDS = 0.1
"""Between the looks of a wait that is timed."""
_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


@contextlib.contextmanager
def rig(node_count, kinds, placed=0):
    with tempfile.TemporaryDirectory() as scratch, Lab.started(Path(scratch), uniform(1, 8, "T4")) as lab:
        yield Rig(lab, node_count, kinds, placed)


class Rig:
    def __init__(self, lab, node_count, kinds, placed):
        self.lab, self.kube = lab, lab.kube()
        self.replica = lab.record().replicas[0]
        self.world = World(self.kube, node_count, kinds)
        self.pods = {soft: list(self.world.burst(2000, soft)) for soft in SOFT}
        self.unfit = list(self.world.unfit(2000))
        self.workers = {is_gang: list(self.world.workers(256, is_gang)) for is_gang in (False, True)}
        self.stop(
            "default-scheduler", "controller-manager", "kubelet", "plugin-gpu-1", "scheduler", "operator"
        )
        self.kube.delete(GPUS)
        self.kube.delete(f"{NODES}/gpu-1")
        self.load(itertools.chain(self.world.nodes(), self.world.placed(placed), self.world.gpus()))

    def load(self, items):
        """Straight into etcd, which takes a tenth of the time, and makes a burst arrive at once."""
        socket = self.lab.directory / ETCD_URL.removeprefix("unix://")
        with grpc.insecure_channel(f"unix:{socket}", [("grpc.default_authority", "localhost")]) as channel:
            put, items = channel.unary_unary("/etcdserverpb.KV/Put"), iter(items)
            while some := list(itertools.islice(items, 100)):
                for reply in [put.future(_put_request(key, item)) for key, item in some]:
                    reply.result()

    def reset(self):
        """Back to empty cards, with the scheduler and the operator stopped."""
        self.stop("scheduler", "operator")
        for prefix in (f"pods/{NAMESPACE}/", f"events/{NAMESPACE}/"):
            etcdctl = [kubernetes_bin() / "etcdctl", f"--endpoints={ETCD_URL}", "del", "--prefix"]
            subprocess.run(
                [*etcdctl, f"/registry/{prefix}"], cwd=self.lab.directory, check=True, capture_output=True
            )
        used = {gpu["metadata"]["name"] for gpu in self.kube.items(GPUS) if gpu["status"]["allocations"]}
        self.load((key, gpu) for key, gpu in self.world.gpus() if gpu["metadata"]["name"] in used)

    def queue(self):
        """Has 2,000 pods wait that cannot fit."""
        self.load(self.unfit)
        eventually(lambda: self.metric("qgpu_pending_pods") >= len(self.unfit), PATIENCE, every=2)

    def stop(self, *names):
        for name in names:
            self.lab.supervisor.keep_down(name)
            self.lab.supervisor.send(name, signal.SIGKILL)
            eventually(lambda name=name: self.lab.supervisor.pid(name) is None)

    def start_operator(self):
        """The seconds until it is ready."""
        self.lab.supervisor.keep_down("operator", False)
        eventually(lambda: self.lab.supervisor.pid("operator"), every=0.02)
        began = time.monotonic()
        eventually(lambda: self.ask("/readyz"), PATIENCE, every=_TICK_SECONDS)
        return time.monotonic() - began

    def force_resync(self):
        """Returns when the operator has listed the pods and the GPU objects again."""
        self.stop("apiserver")
        self.load(itertools.islice(self.world.nodes(), 1))  # so that every watch is too old for its cache
        self.lab.supervisor.keep_down("apiserver", False)

        def listed():
            return {record["path"] for record in self.lab.log("operator", "listed again")}

        eventually(lambda: listed() >= {"/api/v1/pods", GPUS}, PATIENCE, every=1)

    def start_scheduler(self, mode):
        """`stock` is kube-scheduler alone, under our name so that it takes the same pods."""
        directory, program = self.lab.directory, kubernetes_bin() / "kube-scheduler"
        chart = manifests.default_installation(mode)
        kubeconfig, env = directory / "pki/operator.kubeconfig", chart.scheduler.env
        configuration = chart.scheduler_configuration(kubeconfig, self.replica.extender_port)
        if mode == "stock":
            del configuration["extenders"], configuration["profiles"][0]["pluginConfig"]
            configuration["clientConnection"] |= {"qps": 5000, "burst": 5000}
            env = {}
        elif mode == "framework":
            program = framework_scheduler(Console(stderr=True))
        (directory / "pki/bench.yaml").write_text(yaml.safe_dump(configuration))
        self.stop("scheduler")
        with contextlib.suppress(Refused):
            self.kube.delete(LEASE)
        self.lab.supervisor.start(
            "scheduler", [program, "--secure-port=0", f"--config={directory}/pki/bench.yaml"], env
        )
        self.lab.supervisor.keep_down("scheduler", False)
        holder = eventually(self._lease_holder, PATIENCE, every=_TICK_SECONDS)
        began = time.monotonic()
        eventually(lambda: mode == "stock" or self.ask("/leader") == holder, PATIENCE, every=_TICK_SECONDS)
        return time.monotonic() - began

    def _lease_holder(self):
        with contextlib.suppress(Refused):
            return self.kube.get(LEASE)["spec"]["holderIdentity"]

    def ask(self, path):
        with contextlib.suppress(requests.ConnectionError):
            answer = requests.get(f"http://127.0.0.1:{self.replica.readiness_port}{path}", timeout=60)
            return answer.text if answer.ok else None

    def metric(self, name, **labels):
        lines = "".join(
            line for line in self.ask("/metrics").splitlines(keepends=True) if line.startswith(name)
        )
        return sum(s.value for s in samples(lines) if s.name == name and labels.items() <= s.labels.items())

    def writes(self):
        """How many the API server has taken, by resource. The scheduler's Lease is left out."""
        text = self.kube.call("GET", "/metrics").text
        counts = Counter()
        for each in samples(
            "".join(x for x in text.splitlines(keepends=True) if x.startswith("apiserver_request_total"))
        ):
            if each.labels["verb"] not in ("GET", "LIST", "WATCH") and each.labels["resource"] != "leases":
                counts[f"{each.labels['resource']}/{each.labels['subresource']}".rstrip("/")] += int(
                    each.value
                )
        return counts

    def cpu_seconds(self):
        ticks = Counter()
        for name in PROGRAMS:
            if pid := self.lab.supervisor.pid(name):
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                ticks[name] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return ticks

    def peak_mib(self):
        return peak_mib(self.lab.supervisor.pid("operator"))

    def wait_until_quiet(self):
        """The start of the first second in which the programs use little CPU."""
        readings = deque(maxlen=11)

        def quiet_since():
            readings.append((time.monotonic(), self.cpu_seconds().total()))
            return len(readings) == 11 and readings[-1][1] - readings[0][1] < 0.15 and readings[0][0]

        return eventually(quiet_since, PATIENCE, every=_TICK_SECONDS)

    def _binds(self, version):
        """The time of each Binding since that version. It decodes little, so as to take little CPU."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:  # the API server ends a watch that falls behind
            params = {
                "watch": 1,
                "resourceVersion": version,
                "fieldSelector": "spec.nodeName!=",
                "timeoutSeconds": 60,
            }
            url, headers = self.kube.server + self.kube.path(), {"Accept": _METADATA}
            with self.kube.session.get(url, params=params, headers=headers, stream=True) as response:
                for line in response.iter_lines(chunk_size=None):
                    assert not line.startswith(b'{"type":"ERROR"'), line
                    version = re.search(rb'"resourceVersion":"(\d+)"', line)[1].decode()
                    if line.startswith(b'{"type":"ADDED"'):
                        yield time.monotonic()

    def place(self, pods):
        """Pods a second from the first Binding to the last, and when the first was."""
        binds = self._binds(self.kube.get(self.kube.path(), limit=1)["metadata"]["resourceVersion"])
        with contextlib.closing(binds), ThreadPoolExecutor(1) as pool:
            arriving = pool.submit(lambda: list(itertools.islice(binds, len(pods))))
            self.load(pods)
            times = arriving.result()
        assert len(times) == len(pods), f"only {len(times)} of {len(pods)} pods were bound"
        return (len(times) - 1) / (times[-1] - times[0]), times[0]


def _put_request(key, item):
    """etcd's PutRequest has the key in field 1 and the value in field 2, whose tag is 0x12."""
    key, value = (
        BytesValue(value=text.encode()).SerializeToString() for text in (f"/registry/{key}", json.dumps(item))
    )
    return key + b"\x12" + value[1:]


def peak_mib(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024
