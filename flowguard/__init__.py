"""An offline intrusion detector for packet captures and flow exports.

import flowguard
flowguard.scan("capture.pcap").flows
"""

from typing import TYPE_CHECKING, Any

from flowguard.errors import FlowguardError
from flowguard.runtime.process import load_condas_cpp_library
from flowguard.version import __version__

if TYPE_CHECKING:
    from flowguard.pipeline.api import scan

__all__ = ["FlowguardError", "__version__", "scan"]

load_condas_cpp_library()


def __getattr__(name: str) -> Any:
    if name != "scan":
        raise AttributeError(f"module 'flowguard' has no attribute {name!r}")
    from flowguard.pipeline.api import scan  # only now, so that `flowguard --help` loads none of it

    return scan
