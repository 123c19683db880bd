"""Builds the answer to Allocate: what the container runtime needs to show a container its cards."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qgpu.kubelet import deviceplugin_pb2 as pb
from qgpu.model import names
from qgpu.model.allocation import Grant
from qgpu.model.handover import Handover
from qgpu_deviceplugin.hardware import Device

_CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset")


@dataclass(frozen=True)
class Runtime:
    handover: Handover = Handover.VOLUME_MOUNTS
    host_dev: Path = Path("/dev")
    """The driver's device nodes, as the host sees them."""
    local_dev: Path = Path("/dev")
    """The same directory, as this process sees it."""
    cdi_kind: str = "nvidia.com/gpu"


def granting(
    runtime: Runtime, grants: Sequence[Grant], devices: Sequence[Device]
) -> pb.ContainerAllocateResponse:
    uuids = [grant.uuid for grant in grants]
    answer = pb.ContainerAllocateResponse(
        envs={
            names.VISIBLE_DEVICES: runtime.handover.visible_devices or ",".join(uuids),
            "QGPU_UUIDS": ",".join(uuids),
            "QGPU_CORE": str(sum(grant.core for grant in grants)),
            "QGPU_MEMORY_MIB": str(sum(grant.memory_mib for grant in grants)),
        }
    )
    if runtime.handover is Handover.CDI:
        answer.cdi_devices.extend(pb.CDIDevice(name=f"{runtime.cdi_kind}={uuid}") for uuid in uuids)
    elif runtime.handover is Handover.VOLUME_MOUNTS:
        # The container toolkit reads the cards from the names of these mounts.
        answer.mounts.extend(
            pb.Mount(container_path=f"{names.DEVICE_LIST_DIR}/{uuid}", host_path="/dev/null", read_only=True)
            for uuid in uuids
        )
        # Naming the nodes as well keeps them in the container's cgroup when the runtime updates it.
        nodes = [f"nvidia{device.minor}" for device in devices if device.minor is not None]
        if nodes:
            nodes += [name for name in _CONTROL_NODES if (runtime.local_dev / name).exists()]
        answer.devices.extend(
            pb.DeviceSpec(
                container_path=f"/dev/{name}", host_path=str(runtime.host_dev / name), permissions="rw"
            )
            for name in nodes
        )
    return answer


def granting_nothing() -> pb.ContainerAllocateResponse:
    return pb.ContainerAllocateResponse(envs={names.VISIBLE_DEVICES: "void"})
