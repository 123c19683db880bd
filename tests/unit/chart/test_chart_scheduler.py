"""Which kube-scheduler the chart runs on each cluster, and with which flags."""

import json

import pytest
import yaml

from tests.support.builders import ROOT
from tests.support.chart import CHART, EXTENDER, FRAMEWORK, images, render

CLUSTERS = yaml.safe_load((CHART / "files/scheduler-framework.yaml").read_text())["clusters"]
BEFORE_FRAMEWORK, AFTER_FRAMEWORK = f"1.{int(CLUSTERS[0][2:]) - 1}.9", f"1.{int(CLUSTERS[-1][2:]) + 1}.0"
WITHOUT_HINTS = [
    "--feature-gates=SchedulerQueueingHints=false,PodLevelResources=true",
    "--emulated-version=1.33",
]
FOLLOWING = "--emulated-version=$(EMULATED_VERSION)"


def scheduler_of(objects):
    (scheduler,) = objects["Deployment", "qgpu-operator"]["spec"]["template"]["spec"]["containers"]
    return scheduler


def flags_of(scheduler):
    """Without those that it always has."""
    always = ("--config=", "--secure-port=", "--authentication-skip-lookup=")
    return [flag for flag in scheduler["command"][1:] if not flag.startswith(always)]


@pytest.mark.parametrize("version", ["v1.31.4", "v1.31.4-eks-2d5f260", "v1.31.4+k3s1", "v1.31.4-gke.1256000"])
def test_the_schedulers_tag_follows_the_cluster(helm, version):
    assert images(render(helm, version=version)) == {"qgpu:0.1.0", "registry.k8s.io/kube-scheduler:v1.31.4"}


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("1.30", "v1.30.2"),
        *((f"1.{minor}", f"v1.{minor}.0") for minor in range(31, 38)),
        ("v1.35", "v1.35.0"),
    ],
)
def test_a_version_without_a_patch_as_argo_cd_gives_it(helm, version, tag):
    scheduler = scheduler_of(render(helm, version=version))
    assert scheduler["image"] == f"registry.k8s.io/kube-scheduler:{tag}"
    # 1.30 has neither /readyz nor the flag, and 1.31 has nothing older to emulate.
    assert scheduler["readinessProbe"]["httpGet"]["path"] == ("/healthz" if version == "1.30" else "/readyz")
    hints_off = ["--feature-gates=SchedulerQueueingHints=false"] if version in ("1.32", "1.33") else []
    assert flags_of(scheduler) == hints_off + ([] if version in ("1.30", "1.31") else [FOLLOWING])


@pytest.mark.parametrize("version", [CLUSTERS[0], f"v{CLUSTERS[-1]}.2-eks-2d5f260"])
def test_framework_mode_runs_the_scheduler_in_the_qgpu_image(helm, version):
    objects = render(helm, FRAMEWORK, version=version)
    template = objects["Deployment", "qgpu-operator"]["spec"]["template"]
    assert images(objects) == {"qgpu:0.1.0"}
    assert (scheduler_of(objects)["command"][0], flags_of(scheduler_of(objects))) == ("qgpu-scheduler", [])
    compiled = template["metadata"]["annotations"]["qgpu.io/scheduler-version"]
    assert f"k8s.io/kubernetes v{compiled}\n" in (ROOT / "operator/framework/go.mod").read_text()


def test_a_first_install_of_framework_mode_on_an_older_cluster_is_refused(helm):
    refused = helm("template", FRAMEWORK, version=BEFORE_FRAMEWORK)
    assert refused.returncode != 0
    assert f"supports Kubernetes {CLUSTERS[0]} to {CLUSTERS[-1]}" in refused.stderr
    assert "set scheduler.mode=extender" in refused.stderr


@pytest.mark.parametrize(
    ("stored", "others", "version", "flags"),
    [
        ([FRAMEWORK], [], AFTER_FRAMEWORK, []),
        ([FRAMEWORK], [], BEFORE_FRAMEWORK, ["--is-upgrade"]),
        ([FRAMEWORK], ["operator.hostNetwork=true"], CLUSTERS[0], []),
        (["scheduler.queueingHints=false"], [], "v1.35.0-gke.1", []),
        ([FRAMEWORK, "scheduler.queueingHints=false"], [], AFTER_FRAMEWORK, ["--is-upgrade"]),
    ],
)
def test_a_value_that_cannot_be_honoured_gives_way_to_the_default(helm, stored, others, version, flags):
    objects = render(helm, *stored, *others, version=version, flags=flags)
    annotations = objects["Deployment", "qgpu-operator"]["metadata"].pop("annotations")
    assert list(json.loads(annotations["qgpu.io/ignored-values"])) == stored
    assert objects == render(helm, *others, version=version, flags=flags)


@pytest.mark.parametrize(
    ("version", "setting", "flags"),
    [
        ("v1.33.5-eks-1", EXTENDER, ["--feature-gates=SchedulerQueueingHints=false", FOLLOWING]),
        ("1.34.3", EXTENDER, WITHOUT_HINTS),
        ("1.35.0", "scheduler.image.tag=v1.34.3", WITHOUT_HINTS),
        ("1.35.0", FRAMEWORK, []),
        ("1.35.0", "scheduler.queueingHints=null", [FOLLOWING]),
        (
            "1.34.3",
            "scheduler.extraArgs={--emulated-version=1.32}",
            [WITHOUT_HINTS[0], "--emulated-version=1.32"],
        ),
    ],
)
def test_queueing_hints_are_turned_off_as_the_scheduler_allows(helm, version, setting, flags):
    objects = render(helm, "scheduler.queueingHints=false", setting, version=version)
    assert flags_of(scheduler_of(objects)) == flags


@pytest.mark.parametrize(
    ("version", "setting", "has_hints_off"),
    [
        ("1.31.0", EXTENDER, False),
        ("1.32.0", EXTENDER, True),
        ("1.33.0", EXTENDER, True),
        ("1.33.0", "scheduler.queueingHints=true", False),
        ("1.34.3", EXTENDER, False),
    ],
)
def test_the_hints_are_off_by_default_where_that_costs_nothing(helm, version, setting, has_hints_off):
    objects = render(helm, setting, version=version)
    assert ("SchedulerQueueingHints=false" in " ".join(flags_of(scheduler_of(objects)))) == has_hints_off


def test_more_flags_and_gates_for_the_scheduler(helm):
    objects = render(
        helm, "scheduler.featureGates.A=true,scheduler.featureGates.B=false,scheduler.extraArgs={--v=4}"
    )
    assert flags_of(scheduler_of(objects)) == [
        "--feature-gates=A=true",
        "--feature-gates=B=false",
        "--v=4",
        FOLLOWING,
    ]


@pytest.mark.parametrize(
    ("setting", "percent"),
    [
        (EXTENDER, "200"),
        ("scheduler.resources=null", "200"),
        ("scheduler.resources.limits.memory=1Gi", "100"),
    ],
)
def test_it_trades_memory_for_speed_unless_it_has_a_limit(helm, setting, percent):
    assert {"name": "GOGC", "value": percent} in scheduler_of(render(helm, setting))["env"]
