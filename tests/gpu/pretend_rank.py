"""One rank on the pretend GPU: `python -m tests.gpu.pretend_rank FOLDER RANK RANKS`.

It runs the cases that FOLDER holds, and writes there what each one did.
"""

import json
import pickle
import sys
import traceback
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist

from benchmarks.gpu.pretend import DEVICE, DeviceError, PretendGpu
from benchmarks.gpu.steps import Steps, learner_on
from tests.support import TINY, small_events, store_of
from trainers.diffutkg.model.network import DiffuTKG
from trainers.training.stage import Stage


def waits_of_each_step(case, folder):
    waits, take_step = [], Stage._step

    def recorded(*arguments):
        with gpu.recording() as record:
            losses = take_step(*arguments)
        waits.append(record.waits)
        return losses

    with PretendGpu() as gpu, patch.object(Stage, "_step", recorded):
        case.live(folder, DEVICE)
    return waits


def planted_faults(store):
    """What the device says of a forecaster's step with each fault in its losses."""
    faults = {
        "none": lambda loss: loss,
        "cpu tensor": lambda loss: (loss * torch.ones(2)).sum(),
        "another device": lambda loss: loss + torch.zeros((), device="pretend:0"),
        "cpu generator": lambda loss: (
            loss + torch.rand(1, device=DEVICE, generator=torch.Generator())
        ),
        "cpu collective": lambda loss: dist.all_reduce(torch.ones(1)) or loss,
        "item": lambda loss: loss * (loss.item() > 0),
        "mask": lambda loss: loss[None][loss[None] > 0].sum(),
        "copy": lambda loss: loss + torch.tensor([0.0], device=DEVICE).sum(),
    }
    found, losses = {}, DiffuTKG.losses
    with PretendGpu() as gpu:
        steps = Steps(learner_on(DEVICE, "diffutkg", "default", store, TINY))
        with steps.engine() as engine:
            for name, fault in faults.items():

                def faulty(*arguments, fault=fault):
                    return {key: fault(loss) for key, loss in losses(*arguments).items()}

                try:
                    with patch.object(DiffuTKG, "losses", faulty), gpu.recording() as record:
                        steps.take(engine, steps.batches[0])
                    found[name] = record.waits
                except DeviceError as error:
                    found[name] = str(error)
    return found


def what_order_changes(store):
    """Whether a plain float32 sum, and a step's lookups, depend on the order of a GPU's threads."""
    values, found = torch.rand(500, generator=torch.manual_seed(0)), []
    for seed in range(2):
        with PretendGpu(seed):
            groups = torch.arange(500, device=DEVICE) % 9
            plain = torch.zeros(9, device=DEVICE).index_add_(0, groups, values.to(DEVICE))
            changes = TINY | {"prior.recent_events": 4000, "train.batch_size": 64}
            steps = Steps(learner_on(DEVICE, "diffutkg", "default", store, changes))
            context = steps.inputs(max(steps.batches, key=lambda batch: batch.rows[0, 3])).context
            prior_inputs = context.prior_inputs
            looked_up = [context.summary, prior_inputs.shortlist, prior_inputs.features]
            looked_up += [*prior_inputs.propagation.values, prior_inputs.profiles.weights]
            found.append((plain.tolist(), [tensor.tolist() for tensor in looked_up]))
    return [first != second for first, second in zip(*found, strict=True)]


def main(folder, rank, ranks):
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "rendezvous"), ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    found = {}
    for case in pickle.loads((folder / "cases").read_bytes()):
        try:
            found[str(case)] = waits_of_each_step(case, folder / str(case))
        except Exception:
            if ranks > 1:  # The other rank would wait for this one.
                raise
            found[str(case)] = traceback.format_exc()
    if ranks == 1:
        events = store_of(small_events(entities=30, a_day=200), folder / "events")
        found |= {"planted": planted_faults(events), "order": what_order_changes(events)}
    (folder / f"{rank}.json").write_text(json.dumps(found))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
