"""Bursts of GPU pods and of plain pods on the real kubelet. It runs in the real-node tier."""

import json
import statistics
import time
from pathlib import Path

import pytest

from benchmarks.scheduling.rig import peak_mib
from tests.node.conftest import kube, machine  # noqa: F401
from tests.node.witness import witness

PODS, ROUNDS = 60, 3
MOST_RATIO = 1.5
"""Plain pods are given no driver, so the ratio includes NVIDIA's CDI hooks."""


def seconds_until_running(client, manifests):
    params = {"watch": 1, "fieldSelector": "status.phase=Running", "timeoutSeconds": 60}
    began, running = time.monotonic(), set()
    client.create(*manifests)
    while time.monotonic() < began + 300:  # the API server ends a watch that falls behind
        with client.session.get(client.server + client.path(), params=params, stream=True) as stream:
            for line in stream.iter_lines(chunk_size=None):
                running.add(json.loads(line)["object"]["metadata"].get("name"))
                if running >= {each["metadata"]["name"] for each in manifests}:
                    return time.monotonic() - began
    raise AssertionError(f"only {len(running)} pods ran")


def peak_of(command):
    (pid,) = (p.parent.name for p in Path("/proc").glob("[0-9]*/cmdline") if command in p.read_bytes())
    return peak_mib(pid)


@pytest.mark.timeout(1200)
def test_start(machine, kube):  # noqa: F811
    times, kinds = {"plain": [], "gpu": []}, {"plain": (), "gpu": (5, 256)}
    for number in range(ROUNDS):
        for kind in sorted(kinds, reverse=number % 2 == 0):
            manifests = [witness(machine, f"{kind}-{number}-{n}", *kinds[kind]) for n in range(PODS)]
            times[kind].append(round(seconds_until_running(kube, manifests), 1))
            kube.empty_namespace(force=False)
    ratio = statistics.median(times["gpu"]) / statistics.median(times["plain"])
    plugin, nvml = peak_of(b"bin/qgpu-device-plugin"), peak_of(b"hardware.nvml_process")
    print(f"\nSeconds until {PODS} pods run: {times}; ratio {ratio:.2f}")
    print(f"Peak memory: {plugin:.0f} MiB for the plugin, and {nvml:.0f} MiB for its NVML process")
    assert (ratio <= MOST_RATIO, plugin < 100) == (True, True)
