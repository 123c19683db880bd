"""Runs a test under Helm 3 and Helm 4."""

import subprocess

import pytest

from tests.support.chart import CHART
from tests.support.sandboxes import helm_bin


@pytest.fixture(scope="module", params=[3, 4], ids="helm {}".format)
def helm(request):
    def call(verb, *settings, version="1.34.3", chart=CHART, flags=()):
        flags = ["--strict" if verb == "lint" else "--namespace=gpus", *flags]
        command = [helm_bin(request.param), verb, chart, f"--kube-version={version}", *flags]
        return subprocess.run(
            [*command, *(f"--set={s}" for s in settings)], capture_output=True, text=True, check=False
        )

    return call
