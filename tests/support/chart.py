"""The chart as Helm renders it."""

import yaml

from tests.support.builders import ROOT

CHART = ROOT / "charts/qgpu"
EXTENDER, FRAMEWORK = "scheduler.mode=extender", "scheduler.mode=framework"


def render(helm, *settings, **options):
    done = helm("template", *settings, **options)
    assert done.returncode == 0, done.stderr
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each
    }


def pod_specs(objects):
    specs = (each.get("spec", {}) for each in objects.values())
    return [pod for spec in specs if "containers" in (pod := spec.get("template", {}).get("spec", spec))]


def images(objects):
    return {
        c["image"] for spec in pod_specs(objects) for c in spec["containers"] + spec.get("initContainers", [])
    }
