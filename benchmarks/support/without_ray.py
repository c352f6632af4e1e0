"""A process group of one, for a DeepSpeed engine in this process."""

import os

import torch


def start_without_ray() -> None:
    os.environ.update(LOCAL_RANK="0", DS_ACCELERATOR="cpu")
    torch.set_flush_denormal(True)
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
