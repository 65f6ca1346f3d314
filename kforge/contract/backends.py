"""What generated code needs to know of a backend. The values are the `facts` in rules/backends."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Backend:
    device: str  # where its tensors live, as routes and manifests name it
    device_type: str  # the same as a DLDeviceType
    stream: str = ""  # the C type of its kernels' last parameter, if they have one
    stream_handle: str = ""  # what that is a typedef of, for sources that lack its header
