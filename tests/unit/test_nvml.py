"""The NVML code, through the real pynvml, against the stand-in library."""

import ctypes
import subprocess
import sys
from dataclasses import replace

import pytest

from qgpu_deviceplugin.hardware import NoDriver, Xid
from qgpu_deviceplugin.nvml import Nvml
from tests.support.nvml import Driver, boards

A, B, C, D = boards(4)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def driver(library, monkeypatch):
    monkeypatch.setenv("STANDIN_NVML", str(library.directory))
    monkeypatch.setattr("pynvml.nvmlLib", ctypes.CDLL(library.library))
    monkeypatch.setattr("pynvml._nvmlGetFunctionPointer_cache", {})
    return library


def test_cards_are_found_with_the_reserve_taken_off(driver):
    driver.install(
        [A, replace(B, model="NVIDIA H200", total_mib=143771, reserved_mib=616), replace(C, flags="old")]
    )
    found = [(d.uuid, d.index, d.minor, d.model, d.memory_mib, d.fault) for d in Nvml().scan().devices]
    assert found == [
        (A.uuid, 0, 3, "Tesla T4", 15000, None),
        (B.uuid, 1, 2, "NVIDIA H200", 143155, None),
        (C.uuid, 2, 1, "Tesla T4", 15360, None),
    ]


def test_topology(driver):
    far = replace(boards(5)[4], numa=1)
    driver.install(
        [replace(A, nvlink_group=1), replace(B, nvlink_group=1), C, replace(D, pcie_switch=1), far]
    )
    devices = Nvml().scan().devices
    assert [link.type for link in devices[0].topology.links] == ["NVLink", "PCIeSwitch", "NUMANode", "System"]
    assert [link.uuid for link in devices[0].topology.links] == [B.uuid, C.uuid, D.uuid, far.uuid]
    assert [device.topology.numa_node for device in devices] == [0, 0, 0, 0, 1]


def test_one_bad_card_does_not_hide_the_others(driver):
    driver.install([replace(A, flags="lost"), replace(B, flags="mig"), replace(C, flags="unified"), D])
    scan = Nvml().scan()
    assert scan.lost_indexes == {0}
    assert [device.fault and device.fault.reason for device in scan.devices] == [
        "MIGEnabled",
        "NoMemoryFigure",
        None,
    ]


def test_what_the_driver_says_about_a_reset(driver):
    driver.install([A, replace(B, flags="reset"), replace(C, flags="old")])
    assert [device.needs_reset for device in Nvml().scan().devices] == [False, True, None]


def test_xids_arrive_once_each_also_after_the_driver_was_reloaded(driver):
    nvml = Nvml()
    for _ in range(2):
        driver.install([A, B])
        nvml.scan()
        driver.raise_xid(B.uuid, 48)
        driver.raise_xid(A.uuid, 13)
        assert nvml.wait_for_xids(5) == [Xid(B.uuid, 48), Xid(A.uuid, 13)]
        assert nvml.wait_for_xids(0) == []
        driver.unload()
        with pytest.raises(NoDriver, match="Driver Not Loaded"):
            nvml.scan()


def test_a_missing_library_is_named_and_no_card_is_made_up():
    program = """
import pynvml
from qgpu_deviceplugin.nvml import Nvml
real = pynvml.CDLL
pynvml.CDLL = lambda name: real("/no/such/" + name)  # also on a machine that has a driver
Nvml().scan()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert "NoDriver: NVML is not available (NVML Shared Library Not Found); install" in done.stderr
