"""kubelet's record of which container holds which device IDs, with the plugin's answer for each."""

from pathlib import Path

import msgspec

from qgpu.kubelet.sockets import CHECKPOINT
from qgpu.model import names
from qgpu.model.errors import QGPUError


class Entry(msgspec.Struct, frozen=True):
    pod_uid: str = msgspec.field(name="PodUID")
    container: str = msgspec.field(name="ContainerName")
    resource: str = msgspec.field(name="ResourceName")
    ids_by_numa_node: dict[str, list[str]] = msgspec.field(name="DeviceIDs")
    answer: bytes = msgspec.field(name="AllocResp")
    """A serialized ContainerAllocateResponse."""

    @property
    def ids(self) -> frozenset[str]:
        return frozenset(device for devices in self.ids_by_numa_node.values() for device in devices)


class Data(msgspec.Struct):
    entries: list[Entry] | None = msgspec.field(name="PodDeviceEntries")


class Checkpoint(msgspec.Struct):
    data: Data = msgspec.field(name="Data")


def read_checkpoint(kubelet_dir: Path) -> list[Entry]:
    """The entries for `qgpu-core`. kubelet replaces the file atomically after each container."""
    path = kubelet_dir / CHECKPOINT
    try:
        entries = msgspec.json.decode(path.read_bytes(), type=Checkpoint).data.entries
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise QGPUError(
            f"cannot read kubelet's checkpoint {path} ({error}); check that qGPU supports this kubelet"
        ) from None
    return [entry for entry in entries or () if entry.resource == names.CORE]
