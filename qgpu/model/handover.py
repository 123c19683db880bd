"""The ways to tell a container runtime which cards a container gets."""

from enum import StrEnum

from qgpu.model import names


class Handover(StrEnum):
    VOLUME_MOUNTS = "volume-mounts"
    CDI = "cdi"
    ENV = "env"

    @property
    def visible_devices(self) -> str | None:
        """The fixed value of NVIDIA_VISIBLE_DEVICES, where it is not what names the cards."""
        return {Handover.VOLUME_MOUNTS: names.DEVICE_LIST_DIR, Handover.CDI: "void"}.get(self)
