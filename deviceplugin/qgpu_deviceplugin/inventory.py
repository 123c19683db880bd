"""The node's cards and their health, from what the hardware says and what the host remembers."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace

from qgpu.model import names
from qgpu.model.cards import CORE_PER_CARD
from qgpu_deviceplugin.hardware import Device, Fault, Scan, Xid
from qgpu_deviceplugin.host_state import CardRecord, FatalXid, HostState

log = logging.getLogger(__name__)

APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 94, 109})
"""Errors that one program causes and that leave the card fit for others."""

LOST = Fault("Lost", "it no longer answers; check dmesg and nvidia-smi on the node")
VANISHED = Fault("Vanished", "the driver no longer lists it; its object goes when its pods have ended")


@dataclass(frozen=True)
class HealthRules:
    ignored_xids: frozenset[int] = APPLICATION_XIDS
    quiet_seconds: float = 300.0
    """How long after a fatal Xid the driver is believed when it says that no reset is needed."""


class Inventory:
    def __init__(self, state: HostState, rules: HealthRules, boot_id: str, core: int = CORE_PER_CARD) -> None:
        self._state, self._rules, self._boot_id = state, rules, boot_id
        self._core = core
        self._present: dict[str, Device] = {}
        self.driver_error = ""

    def update(self, scan: Scan, xids: list[Xid], now: float, driver_error: str = "") -> None:
        self.driver_error = driver_error
        self._present = {device.uuid: replace(device, core=self._core) for device in scan.devices}
        if not driver_error:
            for uuid, record in self._state.cards.items():
                lost = not record.vanished and record.index in scan.lost_indexes
                record.vanished = uuid not in self._present and not lost
        for device in scan.devices:
            record = self._state.cards.setdefault(device.uuid, CardRecord(0, "", 0))
            record.index, record.model, record.memory_mib = device.index, device.model, device.memory_mib
            if record.xid is not None and self._has_recovered(device, record.xid, now):
                log.info("recovered from a fatal Xid", extra={"uuid": device.uuid})
                record.xid = None
        for xid in xids:
            fatal = xid.code not in self._rules.ignored_xids
            log.warning("Xid", extra={"uuid": xid.uuid, "xid": xid.code, "fatal": fatal})
            if fatal and xid.uuid in self._state.cards:
                self._state.cards[xid.uuid].xid = FatalXid(xid.code, self._boot_id, now)
        self._state.save()

    def _has_recovered(self, device: Device, xid: FatalXid, now: float) -> bool:
        if xid.boot_id != self._boot_id:
            return True
        return device.needs_reset is False and now >= xid.at + self._rules.quiet_seconds

    def cards(self, held: Collection[str]) -> list[Device]:
        """Every card in the node, and those that have vanished while pods still hold them."""
        cards = []
        for uuid, record in self._state.cards.items():
            device = self._present.get(uuid)
            if device is not None:
                cards.append(replace(device, fault=device.fault or _xid_fault(record.xid)))
            elif uuid in held or not record.vanished:
                silence = Fault("NoDriver", self.driver_error) if self.driver_error else LOST
                fault = VANISHED if record.vanished else silence
                cards.append(
                    Device(uuid, record.index, record.model, record.memory_mib, fault=fault, core=self._core)
                )
        return sorted(cards, key=lambda card: card.index)

    def device(self, uuid: str) -> Device | None:
        return self._present.get(uuid)

    def remember(self, uuid: str, record: CardRecord) -> None:
        """For a card known only from its GPU object, as after the host's disk was replaced."""
        self._state.cards.setdefault(uuid, record)

    def is_cordoned(self, uuid: str) -> bool:
        return self._state.cards[uuid].cordoned

    def set_cordoned(self, uuid: str, cordoned: bool) -> None:
        self._state.cards[uuid].cordoned = cordoned
        self._state.save()

    def clear_xid(self, uuid: str) -> None:
        self._state.cards[uuid].xid = None
        self._state.save()


def _xid_fault(xid: FatalXid | None) -> Fault | None:
    if xid is None:
        return None
    return Fault(
        "FatalXid",
        f"it reported Xid {xid.code}; reboot, or reset the card and annotate it {names.CLEAR_XID}=true",
    )
