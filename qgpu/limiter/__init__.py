"""The host's side of the CUDA limiter: what it is told, and what it reports."""

from qgpu.limiter.host import Limiter, Mount
from qgpu.limiter.share import MODE_LABEL, Mode, Share, parse_mode
from qgpu.limiter.state import State, Status

__all__ = ["MODE_LABEL", "Limiter", "Mode", "Mount", "Share", "State", "Status", "parse_mode"]
