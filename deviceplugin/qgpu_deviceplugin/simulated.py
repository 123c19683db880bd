"""Simulated cards, read from a JSON file at every poll, so that editing it plays out faults."""

import time
import uuid
from pathlib import Path

import msgspec

from qgpu.model.errors import InvalidInput
from qgpu.model.simulated import SimulatedCard, SimulatedCards, completed
from qgpu_deviceplugin.hardware import Device, NoDriver, Scan, Xid

_POLL_SECONDS = 0.1


class Simulated:
    simulated = True

    def __init__(self, path: Path, node: str) -> None:
        self._path, self._node = path, node
        self._cards = self._read()
        self._reported = {uuid: len(card.xids) for uuid, card in self._cards.items()}

    def scan(self) -> Scan:
        self._cards = self._read()
        cards = list(enumerate(self._cards.items()))
        return Scan(
            [
                Device(uuid, index, card.model, card.memory_mib)
                for index, (uuid, card) in cards
                if not card.lost
            ],
            frozenset(index for index, (_, card) in cards if card.lost),
        )

    def wait_for_xids(self, seconds: float) -> list[Xid]:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            try:
                cards = self._read()
            except NoDriver:
                continue
            xids = [
                Xid(u, code) for u, card in cards.items() for code in card.xids[self._reported.get(u, 0) :]
            ]
            self._reported = {uuid: len(card.xids) for uuid, card in cards.items()}
            if xids or cards != self._cards:
                return xids
        return []

    def _read(self) -> dict[str, SimulatedCard]:
        try:
            cards = [
                completed(card) for card in msgspec.json.decode(self._path.read_bytes(), type=SimulatedCards)
            ]
        except (OSError, ValueError, InvalidInput) as error:
            raise NoDriver(f"cannot read the simulated cards in {self._path}: {error}") from None
        return {
            card.uuid or f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{self._node}/{index}')}": card
            for index, card in enumerate(cards)
        }
