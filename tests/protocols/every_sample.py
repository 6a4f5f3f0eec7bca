"""The SAMPLES and SECRETS of every samples_*.py here, so that a new protocol's join the general tests."""

from importlib import import_module
from pathlib import Path

from examples.packets import ethernet
from tests.capture.framing import T0

PAUSE = 1000  # seconds between samples, since they share their addresses and ports

_PATHS = sorted(Path(__file__).parent.glob("samples_*.py"))
_MODULES = [import_module(f"tests.protocols.{path.stem}") for path in _PATHS]
SAMPLES = [packets for module in _MODULES for packets in getattr(module, "SAMPLES", {}).values()]
SECRETS = [
    secret.encode() if isinstance(secret, str) else secret
    for module in _MODULES
    for secret in getattr(module, "SECRETS", ())
]


def sample_frames():
    return [
        (T0 + PAUSE * number + at / 1000, ethernet(packet))
        for number, packets in enumerate(SAMPLES)
        for at, packet in enumerate(packets)
    ]
