"""What a sandbox takes from the rendered chart: objects to create, and how to start each component."""

import asyncio
import copy
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import yaml
from rich.console import Console

from qgpu.model.errors import InvalidInput
from qgpu_sandbox.helm import CHART, NAMESPACE, Helm, Manifest, Values
from qgpu_sandbox.programs import DEFAULT_VERSION, helm_program
from qgpu_sandbox.values import Key, chart_defaults, find, replaced

# These hold whatever the user gives. With simulated cards the chart itself leaves out the driver's flags.
_FIXED: dict[Key, object] = {
    ("plugin", "simulate", "cards"): 1,
    ("admission", "certManager", "enabled"): False,
    ("operator", "hostNetwork"): False,
    ("scheduler", "image", "tag"): "",
    ("scheduler", "image", "digest"): "",
}
# The components are plain processes, so nothing that runs, reaches or guards their pods has a use.
_FOR_PODS = {
    "ConfigMap",
    "DaemonSet",
    "Deployment",
    "Job",
    "NetworkPolicy",
    "Pod",
    "PodDisruptionBudget",
    "ResourceQuota",
    "Service",
}
_BUILT_IN_API = re.compile(r"v1|\w+/\w+|[\w.]+\.k8s\.io/\w+")
# The sandbox chooses addresses, ports and identities itself.
_OWN_FLAG = re.compile(r"--([\w-]*port|[\w-]*address|namespace|hostname|node|certificate-name)(=.*)?")
# A path in the container or on the node, or a variable that kubelet would fill in.
_NEEDS_A_POD = re.compile(r"[^=]*=(/|unix:|.*\$\()")


class _Variable(msgspec.Struct):
    name: str
    value: str = ""
    source: object = msgspec.field(default=None, name="valueFrom")


@dataclass(frozen=True)
class Component:
    flags: list[str]
    env: dict[str, str]


@dataclass(frozen=True)
class Installation:
    """Two of these are equal if sandboxes started from them would behave alike."""

    objects: list[Manifest]
    operator: Component
    plugin: Component
    scheduler: Component
    configuration: Manifest
    """This is the scheduler's configuration, without its addresses."""
    mode: str

    @property
    def dra(self) -> bool:
        return "--dra" in self.plugin.flags

    def objects_for(self, webhook_port: int) -> list[Manifest]:
        objects = copy.deepcopy(self.objects)
        for each in objects:
            for webhook in each.get("webhooks", []):
                path = webhook["clientConfig"]["service"]["path"]
                webhook["clientConfig"] = {"url": f"https://127.0.0.1:{webhook_port}{path}"}
        return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}, *objects]

    def scheduler_configuration(self, kubeconfig: Path, extender_port: int) -> Manifest:
        configuration = copy.deepcopy(self.configuration)
        configuration["clientConnection"]["kubeconfig"] = str(kubeconfig)
        for extender in configuration["extenders"]:
            extender["urlPrefix"] = f"http://127.0.0.1:{extender_port}"
        return configuration


def installation(helm: Helm, values: Values) -> Installation:
    for key, value in _FIXED.items():
        if find(chart_defaults(), key) is not None:
            values = replaced(values, key, value)
    rendered = helm.render(values)
    named = {(each["kind"], each["metadata"]["name"]): each for each in rendered}
    operator, plugin = named["Deployment", "qgpu-operator"], named["DaemonSet", "qgpu-device-plugin"]
    scheduler = _container(operator, {"kube-scheduler", "qgpu-scheduler"})
    configuration = yaml.safe_load(named["ConfigMap", "qgpu-scheduler"]["data"]["config.yaml"])
    for extender in configuration["extenders"]:
        del extender["urlPrefix"]
    return Installation(
        objects=[
            each
            for each in rendered
            if each["kind"] not in _FOR_PODS and _BUILT_IN_API.fullmatch(each["apiVersion"])
        ],
        operator=_component(_container(operator, {"qgpu-operator"})),
        plugin=_component(_container(plugin, {"qgpu-device-plugin"})),
        scheduler=_component(scheduler),
        configuration=configuration,
        mode="framework" if scheduler["command"][0] == "qgpu-scheduler" else "extender",
    )


@cache
def default_installation(mode: str = "extender") -> Installation:
    """Goes by the chart's default values, for a scheduler that is started by hand."""
    helm = Helm(asyncio.run(helm_program(Console(stderr=True))), DEFAULT_VERSION)
    return installation(helm, {"scheduler": {"mode": mode}} if mode == "framework" else {})


def framework_settings() -> Manifest:
    return dict(yaml.safe_load((CHART / "files/scheduler-framework.yaml").read_text()))


def _container(workload: Manifest, programs: Collection[str]) -> Manifest:
    pod = workload["spec"]["template"]["spec"]
    containers: list[Manifest] = [*pod["containers"], *pod.get("initContainers", [])]
    return next(each for each in containers if each["command"][0] in programs)


def _component(container: Manifest) -> Component:
    flags = [*container["command"][1:], *container.get("args", [])]
    try:
        variables = msgspec.convert(container.get("env") or [], list[_Variable])
    except msgspec.ValidationError as error:
        raise InvalidInput(
            f"the {container['name']}'s environment is invalid ({error}); "
            "give each variable a name and a value, both as strings"
        ) from None
    return Component(
        [flag for flag in flags if not (_OWN_FLAG.fullmatch(flag) or _NEEDS_A_POD.match(flag))],
        {each.name: each.value for each in variables if each.source is None},
    )
