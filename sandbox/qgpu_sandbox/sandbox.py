"""Starts, restarts and ends a sandbox."""

import asyncio
import contextlib
import os
import shlex
import shutil
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
import yaml
from rich.console import Console

from qgpu.kube import paths
from qgpu.kube.client import Api
from qgpu.model.errors import InvalidInput, QGPUError
from qgpu_sandbox import checks, framework, manifests
from qgpu_sandbox.control_plane import ControlPlane, account_token, is_ready
from qgpu_sandbox.helm import NAMESPACE, Helm, Manifest, Values
from qgpu_sandbox.manifests import Installation
from qgpu_sandbox.programs import helm_program, kubernetes_programs
from qgpu_sandbox.readiness import wait_until
from qgpu_sandbox.supervisor import Supervisor
from qgpu_sandbox.topology import NodePlan, Plan
from qgpu_sandbox.values import find, replaced, without_effect

MODES = ("extender", "framework")

_MODE = ("scheduler", "mode")
_MARKER = "sandbox.json"
_CONTENTS = ("bin", "etcd", "etcd-client:0", "etcd-peer:0", "kubeconfig", "logs", "nodes", "pki", "run")
# No node fails in a sandbox, so nodes need no heartbeat, and it survives a laptop's sleep.
_APISERVER_FLAGS = ["--endpoint-reconciler-type=none", "--disable-admission-plugins=TaintNodesByCondition"]
_CONTROLLER_FLAGS = ["--controllers=*,-nodelifecycle"]
_AS_HOST = "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"


class Replica(msgspec.Struct):
    suffix: str
    extender_port: int
    webhook_port: int
    liveness_port: int
    readiness_port: int


class Record(msgspec.Struct):
    """What later commands need to know about a running sandbox."""

    nodes: list[NodePlan]
    replicas: list[Replica]
    plugin_ports: dict[str, int] = {}
    """The keys are the nodes' names."""
    mode: str = "extender"
    dra: bool = False


@dataclass(frozen=True)
class Options:
    """How to start a sandbox. Only tests set anything but the mode and the chart's values."""

    replicas: int = 1
    """More than one needs a host name for each kube-scheduler, and so root or user namespaces."""
    owner_pid: int | None = None
    operator_command: Sequence[str] = field(default=(sys.executable, "-m", "qgpu_operator"))
    mode: str | None = None
    """Short for the value `scheduler.mode`."""
    value_files: Sequence[str] = ()
    """As for helm's `--values`."""
    settings: Sequence[str] = ()
    """As for helm's `--set`."""
    kubernetes: str | None = None
    """A version, in place of the one that the environment chooses."""

    def __post_init__(self) -> None:
        if self.mode not in (None, *MODES):
            raise InvalidInput(f"there is no mode {self.mode!r}; choose {' or '.join(MODES)}")


class Sandbox:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.expanduser().resolve()
        self.kubeconfig = self.directory / "kubeconfig"
        self.kubectl = self.directory / "bin/kubectl"
        self.supervisor = Supervisor(self.directory)

    def record(self) -> Record:
        return msgspec.json.decode((self.directory / _MARKER).read_bytes(), type=Record)

    def shell_exports(self) -> str:
        kubeconfig, programs = shlex.quote(str(self.kubeconfig)), shlex.quote(str(self.kubectl.parent))
        return f'export KUBECONFIG={kubeconfig} PATH={programs}:"$PATH"'

    def node_dir(self, node: str) -> Path:
        """The node's directory is also its kubelet's."""
        return self.directory / "nodes" / node

    async def up(self, plan: Plan, console: Console, options: Options | None = None) -> None:
        """Returns when a pod can be scheduled. On failure it leaves only logs behind."""
        options = options or Options()
        self._check_directory()
        programs = await kubernetes_programs(console, options.kubernetes)
        with _free_ports(1 + 4 * options.replicas + len(plan.nodes)) as ports:
            await self._up(plan, console, options, programs, ports)

    async def _up(
        self, plan: Plan, console: Console, options: Options, programs: Path, ports: list[int]
    ) -> None:
        api_port = ports.pop()
        replicas = [
            Replica(f"-{n + 1}" if n else "", *ports[4 * n : 4 * n + 4]) for n in range(options.replicas)
        ]
        plugin_ports = {node.name: ports.pop() for node in plan.nodes}
        plane = ControlPlane(self.directory, programs, api_port)
        chart = render_chart(Helm(await helm_program(console), plane.version()), options, console)
        scheduler = programs / "kube-scheduler"
        if chart.mode == "framework":
            scheduler = framework.framework_scheduler(console)
        self._prepare_directory(Record(plan.nodes, replicas, plugin_ports, chart.mode, chart.dra), programs)
        self.supervisor.launch(options.owner_pid)
        try:
            console.print(f"Starting etcd and Kubernetes {plane.version()}")
            await plane.start(_APISERVER_FLAGS, _CONTROLLER_FLAGS)
            cards = sum(len(node.cards) for node in plan.nodes)
            console.print(
                f"Starting qGPU on {len(plan.nodes)} {'node' if len(plan.nodes) == 1 else 'nodes'} "
                f"with {cards} simulated {'card' if cards == 1 else 'cards'}"
            )
            await self._install(chart.objects_for(replicas[0].webhook_port))
            async with Api(self.kubeconfig) as api:
                await self._start_qgpu(api, plane, chart, scheduler, options)
            await self.wait_until_ready()
        except BaseException:
            self.supervisor.shut_down()
            raise

    async def restart(self, component: str) -> None:
        """Sends SIGKILL to each of the component's processes, and returns when the sandbox is ready again."""
        names = [name for name in self.supervisor.names() if name.partition("-")[0] == component]
        if not self.supervisor.is_running():
            raise QGPUError(f"no sandbox is running in {self.directory}; start one with: qgpu sandbox up")
        async with Api(self.kubeconfig) as api:
            deposed = await checks.lease_holder(api) if component == "scheduler" else ""
            if component == "kubelet":
                for node in self.record().nodes:
                    checks.registration_marker(self.node_dir(node.name)).unlink(missing_ok=True)
            killed = {name: self.supervisor.send(name, signal.SIGKILL) for name in names}
            for name, pid in killed.items():
                await wait_until(self.supervisor, name, partial(self._is_new, name, pid))
            if deposed:
                await checks.release_lease(api, deposed)
        await self.wait_until_ready(deposed)

    async def wait_until_ready(self, deposed: str = "") -> None:
        """`deposed` is a holder of the scheduler's Lease that no longer counts."""
        record, wait = self.record(), partial(wait_until, self.supervisor)
        ports = [replica.readiness_port for replica in record.replicas]
        async with Api(self.kubeconfig) as api:
            await wait("apiserver", partial(is_ready, api))
            for replica in record.replicas:
                await wait(
                    f"operator{replica.suffix}", partial(checks.probe, replica.readiness_port, "/readyz")
                )
            await wait("scheduler", partial(checks.has_leader, api, ports, deposed))
            for node in record.nodes:
                await wait(f"plugin-{node.name}", checks.registration_marker(self.node_dir(node.name)).exists)
                await wait(f"plugin-{node.name}", partial(checks.offers_cards, api, node.name))
                if record.dra:
                    port = record.plugin_ports[node.name]
                    await wait(f"plugin-{node.name}", partial(checks.is_dra_driver, api, node.name, port))
            await wait("operator", partial(checks.admits_pods, api))

    def down(self) -> bool:
        """Ends the sandbox, and returns whether anything was running. The logs stay."""
        was_running = self.supervisor.is_running()
        if self._is_sandbox():
            self.supervisor.shut_down()
            self._remove([name for name in _CONTENTS if name != "logs"])
        return was_running

    def _is_new(self, name: str, old_pid: int | None) -> bool:
        return self.supervisor.pid(name) not in (None, old_pid)

    def _check_directory(self) -> None:
        if self.supervisor.is_running():
            raise QGPUError(
                f"a sandbox is already running there; end it with: qgpu sandbox down --dir {self.directory}"
            )
        taken = [name for name in (_MARKER, *_CONTENTS) if (self.directory / name).exists()]
        if taken and not self._is_sandbox():
            raise InvalidInput(
                f"{self.directory} is no sandbox, and its {taken[0]} is in the way; choose another --dir"
            )

    def _is_sandbox(self) -> bool:
        try:
            self.record()
        except (OSError, ValueError):
            return False
        return True

    def _prepare_directory(self, record: Record, programs: Path) -> None:
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._remove(_CONTENTS)
            (self.directory / _MARKER).write_bytes(msgspec.json.encode(record))
        except OSError as error:
            raise InvalidInput(
                f"cannot use {self.directory}: {error.strerror}; choose another --dir"
            ) from None
        self.kubectl.parent.mkdir()
        self.kubectl.symlink_to(programs / "kubectl")
        (self.directory / "nodes").mkdir(mode=0o700)
        for node in record.nodes:
            self.node_dir(node.name).mkdir()
            (self.node_dir(node.name) / "simulated.json").write_bytes(
                msgspec.json.format(msgspec.json.encode(node.cards))
            )

    def _remove(self, names: Sequence[str]) -> None:
        for path in (self.directory / name for name in names):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    async def _install(self, objects: list[Manifest]) -> None:
        kubectl = await asyncio.create_subprocess_exec(
            self.kubectl,
            *("--kubeconfig", self.kubeconfig, "--cache-dir", self.directory / "run/cache"),
            *("create", "--validate=false", "-f", "-"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
        _, errors = await kubectl.communicate(yaml.safe_dump_all(objects).encode())
        if kubectl.returncode:
            raise QGPUError(f"cannot install qGPU, which needs Kubernetes 1.30 or later: {errors.decode()}")

    async def _start_qgpu(
        self, api: Api, plane: ControlPlane, chart: Installation, scheduler: Path, options: Options
    ) -> None:
        record, supervisor = self.record(), self.supervisor
        for path in (paths.GPUS, paths.POLICIES):  # kopf looks for its resources only once.
            await wait_until(supervisor, "apiserver", partial(checks.is_served, api, path))
        nodes = [f"{name}={port}" for name, port in record.plugin_ports.items()]
        names = list(record.plugin_ports)
        kubelet = [sys.executable, "-m", "qgpu_sandbox.kubelet", *(["--dra"] if chart.dra else []), *nodes]
        supervisor.start("kubelet", kubelet, {"KUBECONFIG": "kubeconfig"})
        token = await account_token(api, "qgpu-operator")
        for replica in record.replicas:
            kubeconfig = self.directory / f"pki/operator{replica.suffix}.kubeconfig"
            plane.write_kubeconfig(kubeconfig, {"token": token})
            self._start_replica(replica, kubeconfig, chart, scheduler, options)
        stock = [plane.programs / "kube-scheduler", "--secure-port=0"]
        supervisor.start("default-scheduler", [*stock, "--kubeconfig=kubeconfig", "--leader-elect=false"])
        for name in names:
            relative = Path("nodes", name)  # A socket's path may have only about 100 bytes.
            token_file = self.node_dir(name) / "token"
            await wait_until(supervisor, "kubelet", token_file.exists)
            plane.write_kubeconfig(self.node_dir(name) / "kubeconfig", {"tokenFile": str(token_file)})
            flags = [*chart.plugin.flags, f"--node={name}"]
            flags += [f"--kubelet-dir={relative}", f"--state-dir={relative}/state"]
            flags += ["--address=127.0.0.1", f"--probe-port={record.plugin_ports[name]}"]
            supervisor.start(
                f"plugin-{name}",
                [sys.executable, "-m", "qgpu_deviceplugin", *flags, f"--simulate={relative}/simulated.json"],
                {**chart.plugin.env, "KUBECONFIG": str(relative / "kubeconfig")},
            )

    def _start_replica(
        self, replica: Replica, kubeconfig: Path, chart: Installation, scheduler: Path, options: Options
    ) -> None:
        hostname, as_host = socket.gethostname(), []
        if options.replicas > 1:
            hostname = f"replica{replica.suffix}"
            unprivileged = ["--user", "--map-root-user"] * (os.geteuid() != 0)
            as_host = ["unshare", *unprivileged, "--uts", sys.executable, "-c", _AS_HOST, hostname]
        self.supervisor.start(
            f"operator{replica.suffix}",
            [
                *options.operator_command,
                *chart.operator.flags,
                f"--namespace={NAMESPACE}",
                f"--hostname={hostname}",
                "--address=127.0.0.1",
                "--certificate-name=127.0.0.1",
                f"--extender-port={replica.extender_port}",
                f"--webhook-port={replica.webhook_port}",
                f"--liveness-port={replica.liveness_port}",
                f"--readiness-port={replica.readiness_port}",
            ],
            {**chart.operator.env, "KUBECONFIG": str(kubeconfig.relative_to(self.directory))},
        )
        configuration = self.directory / f"pki/scheduler{replica.suffix}.yaml"
        configuration.write_text(
            yaml.safe_dump(chart.scheduler_configuration(kubeconfig, replica.extender_port))
        )
        self.supervisor.start(
            f"scheduler{replica.suffix}",
            [*as_host, scheduler, *chart.scheduler.flags, "--secure-port=0", f"--config={configuration}"],
            chart.scheduler.env,
        )


def render_chart(helm: Helm, options: Options, console: Console) -> Installation:
    """Refuses what helm refuses, and names the values that a sandbox cannot honour."""
    given = helm.merge(options.value_files, options.settings)
    if given:
        helm.render(given)  # The sandbox overrides a few values, which would hide mistakes in them.
    mode = find(given, _MODE) or options.mode
    if options.mode not in (None, mode):
        raise InvalidInput(f"--mode is {options.mode}, but scheduler.mode is {mode}; leave out one of them")
    if mode == "framework":
        framework.check_cluster(helm.kubernetes)

    def install(helm: Helm, values: Values) -> Installation:
        return manifests.installation(helm, replaced(values, _MODE, mode) if mode else values)

    if given:
        with helm.without_schema() as lenient:  # The trials make up values.
            idle = [
                name for name in without_effect(given, partial(install, lenient)) if name != ".".join(_MODE)
            ]
        if idle:
            console.print(f"These values have no effect in this sandbox: {', '.join(idle)}", markup=False)
    return install(helm, given)


@contextlib.contextmanager
def _free_ports(count: int) -> Iterator[list[int]]:
    """Below the range that the kernel hands to clients, which could take one during a restart.

    On Linux they stay bound meanwhile, so that a sandbox that starts beside this one picks others.
    """
    ports: list[int] = []
    with contextlib.ExitStack() as trials:
        while len(ports) < count:
            port = 20000 + int.from_bytes(os.urandom(2)) % 10000
            trial = trials.enter_context(socket.socket())
            with contextlib.suppress(OSError):
                trial.bind(("127.0.0.1", port))
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # Our servers may still listen.
                ports.append(port)
        if sys.platform != "linux":
            trials.close()
        yield ports
