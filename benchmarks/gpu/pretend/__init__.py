"""A pretend GPU for a CPU build of torch: real values, under CUDA's rules. See docs/gpu.md.

Importing this registers a torch backend for good, so it needs a process of its own.
"""

from benchmarks.gpu.pretend.device import PretendGpu, Record
from benchmarks.gpu.pretend.rules import DeviceError
from benchmarks.gpu.pretend.tensor import DEVICE

__all__ = ["DEVICE", "DeviceError", "PretendGpu", "Record"]
