"""What all of Tidegraph runs on: Ray, DeepSpeed, storage and the command shell."""

from cluster.common.errors import InputError, RunError, TidegraphError
from cluster.runtime.head import down, status, up

__all__ = ["InputError", "RunError", "TidegraphError", "down", "status", "up"]
