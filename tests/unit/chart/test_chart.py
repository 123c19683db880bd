"""The chart as Helm 3 and Helm 4 render it."""

import json
import re
import shutil
import subprocess

import msgspec
import pytest
import yaml

from qgpu.apis.objects import LabelSelector
from qgpu.apis.policy import PolicySpec
from qgpu.cluster.node_fit import selects
from tests.support.chart import CHART, FRAMEWORK, images, pod_specs, render
from tests.support.sandboxes import helm_bin

OPENSHIFT = "--api-versions=security.openshift.io/v1"


@pytest.mark.parametrize(
    "settings", [[], ["admission.certManager.enabled=true", "plugin.simulate.cards=2"], [FRAMEWORK]]
)
def test_it_lints_and_two_renders_are_the_same(helm, settings):
    assert helm("lint", *settings).returncode == 0
    assert helm("template", *settings).stdout == helm("template", *settings).stdout != ""
    assert not re.search(r"\$\{\D", helm("template", *settings).stdout)  # PromQL has ${1}.


def test_digests_pin_both_images(helm):
    ours, theirs = f"sha256:{'a' * 64}", f"sha256:{'b' * 64}"
    objects = render(helm, f"image.digest={ours},scheduler.image.digest={theirs},scheduler.image.tag=v1.34.1")
    assert images(objects) == {f"qgpu:0.1.0@{ours}", f"registry.k8s.io/kube-scheduler:v1.34.1@{theirs}"}


@pytest.mark.parametrize(
    ("settings", "flags", "user"),
    [
        ([], [], 65532),
        ([], [OPENSHIFT], None),
        (["runAsUser=platform"], [], None),
        (["runAsUser=1000680000"], [OPENSHIFT], 1000680000),
    ],
)
def test_the_uid_can_be_left_to_the_platform(helm, settings, flags, user):
    objects = render(helm, *settings, flags=flags)
    assert (("RoleBinding", "qgpu-device-plugin-scc") in objects) == bool(flags)
    del objects["DaemonSet", "qgpu-device-plugin"]
    contexts = [
        c["securityContext"]
        for spec in pod_specs(objects)
        for c in spec["containers"] + spec.get("initContainers", [])
    ]
    assert [(each["runAsNonRoot"], each.get("runAsUser")) for each in contexts] == [(True, user)] * 4


def test_pod_annotations_are_added_to_the_charts_own(helm):
    def annotations(*settings):
        objects = render(helm, *settings)
        templates = (
            objects[key]["spec"]["template"]
            for key in (("Deployment", "qgpu-operator"), ("Job", "qgpu-uninstall"))
        )
        return [template.get("metadata", {}).get("annotations", {}) for template in templates]

    assert annotations("operator.podAnnotations.mesh=off") == [own | {"mesh": "off"} for own in annotations()]


def test_other_ports_reach_every_place_that_names_one(helm):
    usual = yaml.safe_load((CHART / "values.yaml").read_text())["operator"]["ports"]
    moved = {name: 20000 + port for name, port in usual.items()}

    def ports(*settings):
        objects = render(helm, "operator.hostNetwork=true", *settings)
        deployment = objects["Deployment", "qgpu-operator"]["spec"]["template"]["spec"]
        others = [
            objects[key]
            for key in (
                ("Service", "qgpu-operator"),
                ("Service", "qgpu-webhook"),
                ("ConfigMap", "qgpu-scheduler"),
            )
        ]
        numbers = map(int, re.findall(r"\d+", json.dumps([deployment, others])))
        return [number for number in numbers if number in (*usual.values(), *moved.values())]

    assert set(ports()) == set(usual.values())
    assert ports(*(f"operator.ports.{name}={port}" for name, port in moved.items())) == [
        20000 + p for p in ports()
    ]


@pytest.mark.parametrize(
    ("setting", "classes"),
    [
        ("logLevel=info", ["system-cluster-critical", "system-node-critical"]),
        ("operator.priorityClassName=high", ["system-node-critical"]),
        ("operator.priorityClassName=,plugin.priorityClassName=", None),
        ("criticalPodsQuota=false", None),
    ],
)
def test_the_quota_names_the_critical_classes_in_use(helm, setting, classes):
    quota = render(helm, setting).get(("ResourceQuota", "qgpu-critical-pods"))
    assert (quota and quota["spec"]["scopeSelector"]["matchExpressions"][0]["values"]) == classes


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["monitoring.labels.release=x", "policy.defragmentation.automatic=true", FRAMEWORK],
        ["operator.hostNetwork=true,operator.ports.webhook=9444,scheduler.featureGates.A=true"],
        ["monitoring.alerts.disabled={QGPUCardHot},monitoring.dashboard.enabled=false,plugin.hostPID=false"],
    ],
)
def test_values_reused_from_the_first_release_render_as_the_defaults(helm, tmp_path, settings):
    """`--reuse-values` puts the installed release's values in the place of the chart's."""
    old = yaml.safe_load((CHART / "values.yaml").read_text())
    del (
        old["monitoring"],
        old["policy"]["defragmentation"],
        old["scheduler"]["mode"],
        old["scheduler"]["queueingHints"],
    )
    del (
        old["runAsUser"],
        old["criticalPodsQuota"],
        old["image"]["digest"],
        old["scheduler"]["image"]["digest"],
    )
    del old["operator"]["podAnnotations"], old["operator"]["hostNetwork"], old["operator"]["ports"]
    del old["scheduler"]["featureGates"], old["scheduler"]["extraArgs"]
    del old["plugin"]["hostPID"], old["plugin"]["toolkitConfigs"], old["driverUpgrades"]
    del old["plugin"]["cdiDir"], old["plugin"]["runtimeSocket"], old["plugin"]["podAnnotations"]
    copy = shutil.copytree(CHART, tmp_path / "qgpu")
    (copy / "values.yaml").write_text(yaml.safe_dump(old))
    apis = [f"--api-versions=monitoring.coreos.com/v1/{k}" for k in ("ServiceMonitor", "PrometheusRule")]
    assert render(helm, *settings, chart=copy, flags=apis) == render(helm, *settings, flags=apis)


@pytest.mark.parametrize(
    ("settings", "handover", "privileged"),
    [
        ([], "auto", True),
        (["handover=cdi"], "cdi", True),
        (["handover=volume-mounts"], "volume-mounts", False),
        (["handover=env", "plugin.privileged=true"], "env", True),
        (["plugin.simulate.cards=1"], "auto", False),
    ],
)
def test_the_plugin_is_privileged_only_where_it_must_be(helm, settings, handover, privileged):
    objects = render(helm, *settings, "plugin.podAnnotations.team=gpus")
    template = objects["DaemonSet", "qgpu-device-plugin"]["spec"]["template"]
    (plugin,) = template["spec"]["containers"]
    (operator,) = objects["Deployment", "qgpu-operator"]["spec"]["template"]["spec"]["initContainers"]
    assert f"--handover={handover}" in set(plugin["args"]) & set(operator["args"])
    assert plugin["securityContext"].get("privileged", False) == privileged
    assert template["metadata"]["annotations"]["team"] == "gpus"
    paths = [volume["hostPath"] for volume in template["spec"]["volumes"] if "hostPath" in volume]
    created = {each["path"] for each in paths if each.get("type") == "DirectoryOrCreate"}
    assert all(path.startswith("/var/") for path in created), "everything else may be read-only"


def test_the_packaged_production_values_and_models_reach_the_default_policy(helm, tmp_path):
    subprocess.run([helm_bin(4), "package", CHART, "-d", tmp_path], capture_output=True, check=True)
    shutil.unpack_archive(package := next(tmp_path.glob("*.tgz")), tmp_path, filter="data")
    flags = [f"--values={tmp_path}/qgpu/values-production.yaml"]
    objects = render(helm, "policy.models={T4,4090}", "policy.preferModels={}", chart=package, flags=flags)
    (operator,) = objects["Deployment", "qgpu-operator"]["spec"]["template"]["spec"]["initContainers"]
    (given,) = (flag.partition("=")[2] for flag in operator["args"] if flag.startswith("--default-policy="))
    policy = msgspec.json.decode(given, type=PolicySpec)
    assert (policy.models, policy.prefer_models, policy.share_with) == (("T4", "4090"), (), "anyone")
    assert (policy.replica_spread, policy.evict_from_failed_cards) == ("card", True)
    assert policy.reserve_after_seconds > 0


def test_older_clusters_are_refused(helm):
    assert ">=1.30.0" in helm("template", version="1.29.9").stderr


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("replicas=3", "replicas"),
        ("plugin.kubeletDirectory=/x", "kubeletDirectory"),
        ("policy.nodePolicy=tight", "binpack"),
        ("policy.replicaSpread=cards", "replicaSpread"),
        ("policy.models={T4|L4}", "models"),
        ("policy.reserveAfterSeconds=5m", "reserveAfterSeconds"),
        ("handover=mounts", "volume-mounts"),
        ("policy.weights.memory=0,policy.weights.core=0", "give one of them a weight"),
        ("operator.ports.metrics=8080", "give each a port of its own"),
        ("image.digest=abc", "digest"),
        (f"scheduler.image.digest=sha256:{'a' * 64}", "give the tag of that image too"),
        ("runAsUser=0", "runAsUser"),
        ("runAsUser=nobody", "runAsUser"),
    ],
)
def test_wrong_values_are_refused(helm, setting, complaint):
    refused = helm("template", setting)
    assert refused.returncode != 0
    assert complaint in refused.stderr


def test_mirrors_and_pull_secrets_reach_every_pod(helm):
    objects = render(
        helm,
        "imageRegistry=mirror.test:5000/all",
        "image.repository=own.test/team/qgpu",
        "image.tag=20260101",
        "imagePullSecrets={key}",
    )
    assert images(objects) == {
        "mirror.test:5000/all/team/qgpu:20260101",
        "mirror.test:5000/all/kube-scheduler:v1.34.3",
    }
    assert [spec["imagePullSecrets"] for spec in pod_specs(objects)] == [[{"name": "key"}]] * 4


def test_the_plugins_values(helm):
    default = render(helm)["DaemonSet", "qgpu-device-plugin"]["spec"]["template"]["spec"]
    assert default["nodeSelector"] == {"qgpu-device-enable": "enable"}
    settings = [
        "plugin.nodeSelector.qgpu-device-enable=null,plugin.nodeSelector.pool=gpu",
        "plugin.runtimeClassName=nvidia,plugin.tolerations[0].operator=Exists",
        "plugin.resources.limits.memory=200Mi,handover=cdi,plugin.ignoredXids={13,48}",
    ]
    spec = render(helm, *settings)["DaemonSet", "qgpu-device-plugin"]["spec"]["template"]["spec"]
    assert (spec["nodeSelector"], spec["runtimeClassName"]) == ({"pool": "gpu"}, "nvidia")
    assert spec["tolerations"] == [{"operator": "Exists"}]
    assert spec["containers"][0]["resources"]["limits"] == {"memory": "200Mi"}
    assert {"--handover=cdi", "--ignored-xids=13,48"} <= set(spec["containers"][0]["args"])


def test_the_limiter_can_be_turned_off(helm):
    assert "--limiter=" in helm("template").stdout
    assert "--limiter=" not in helm("template", "limiter.enabled=false").stdout != ""


def test_two_replicas_apart_with_a_budget(helm):
    objects = render(helm)
    operator = objects["Deployment", "qgpu-operator"]["spec"]
    assert (operator["replicas"], list(operator["template"]["spec"]["affinity"])) == (2, ["podAntiAffinity"])
    assert objects["PodDisruptionBudget", "qgpu-operator"]["spec"]["selector"] == operator["selector"]


def test_admission_translate_covers_every_namespace_that_is_not_labelled_false(helm):
    objects = render(helm, "admission.translate=true")

    def paths(labels):
        return {
            webhook["clientConfig"]["service"]["path"]
            for kind in ("Mutating", "Validating")
            for webhook in objects[f"{kind}WebhookConfiguration", "qgpu"]["webhooks"]
            if "namespaceSelector" in webhook
            and selects(msgspec.convert(webhook["namespaceSelector"], LabelSelector), labels)
        }

    checks = {"/check-workload", "/check-quota"}
    translated = {f"/translated{path}" for path in (*checks, "/mutate-pod")}
    assert paths({}) == paths({"qgpu.io/translate": "true"}) == translated
    assert paths({"qgpu.io/translate": "false"}) == checks
    assert "/translated/mutate-pod" not in paths({"kubernetes.io/metadata.name": "gpus"})


def test_with_cert_manager_the_operator_cannot_write_webhooks_or_secrets(helm):
    objects = render(helm, "admission.certManager.enabled=true")
    assert objects["Certificate", "qgpu-webhook"]["spec"]["dnsNames"] == ["qgpu-webhook.gpus.svc"]
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        assert objects[kind, "qgpu"]["metadata"]["annotations"] == {
            "admissions.enforcer/disabled": "true",
            "cert-manager.io/inject-ca-from": "gpus/qgpu-webhook",
        }
    assert not [key for key in objects if key[1] in ("qgpu-certificate", "qgpu-webhook-tls")]
