"""The files that are generated from others, or must agree with them."""

import tomllib

import yaml

from tests.support.builders import ROOT
from tests.support.chart import CHART
from tools import stubs, values


def test_the_chart_and_the_distribution_have_one_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (
        chart["version"]
        == chart["appVersion"]
        == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    )


def test_the_schema_and_the_reference_are_current():
    for path, content in values.generate().items():
        assert path.read_text() == content, "run: make values"


def test_the_grpc_stubs_are_current(tmp_path):
    stubs.generate(tmp_path)
    generated = sorted(tmp_path.rglob("*.py*"))
    assert len(generated) == 20
    for path in generated:
        assert path.read_text() == (ROOT / path.relative_to(tmp_path)).read_text(), "run: make stubs"
