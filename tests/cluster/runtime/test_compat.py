"""The installed Ray and DeepSpeed still have each private part that compat.py relies on.

No cluster runs here. Where only a running node would show an effect, a test reads Ray's source.
"""

import ast
import inspect
import re
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import Mock, create_autospec

import pytest
import ray.cloudpickle
import ray.data
import ray.train.torch
import torch

from cluster.runtime import compat
from tests.support import ROOT

SOURCE_FOLDERS = ("cluster", "configs", "data_service", "trainers", "benchmarks")
PRIVATE_PATH = re.compile(r"(ray|deepspeed)(\.\w+)*\._(?!_version__)")
PRIVATE_ATTRIBUTES = {
    "_register_sigint_handler",
    "iter_internal_ref_bundles",
    "custom_execution_callback_classes",
    "enable_backward_allreduce",
    "buffered_allreduce_fallback",
    "PlacementGroupID",
}


def private_uses(source):
    """Return the private parts of Ray and DeepSpeed that `source` imports or names."""
    paths = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            paths.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            paths.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            paths.add(ast.unparse(node))
    return {
        path
        for path in paths
        if PRIVATE_PATH.match(path) or path.rpartition(".")[2] in PRIVATE_ATTRIBUTES
    }


def ray_source(file):
    return (Path(ray.__file__).parent / file).read_text()


@pytest.mark.parametrize(
    ("source", "is_private"),
    [
        ("import ray._private.worker", True),
        ("from ray.data._internal.util import GiB", True),
        ("def f():\n    from deepspeed.runtime import _hidden", True),
        ("deepspeed.ops.__compatible_ops__", True),
        ("engine.enable_backward_allreduce = False", True),
        ("from ray.util import placement_group", False),
        ("ray.__version__, array._data, torch._dynamo", False),
    ],
)
def test_private_uses_are_recognised(source, is_private):
    assert bool(private_uses(source)) == is_private


def test_no_other_source_file_touches_a_private_part():
    users = []
    for folder in SOURCE_FOLDERS:
        for file in (ROOT / folder).rglob("*.py"):
            if private_uses(file.read_text()):
                users.append(file.relative_to(ROOT).as_posix())
    assert users == ["cluster/runtime/compat.py"]


def test_importing_compat_loads_no_slow_library():
    script = "import sys, cluster.runtime.compat; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert not {"ray", "deepspeed", "torch"} & set(loaded)


def test_the_ray_command_is_the_module_behind_rays_own_script():
    (script,) = entry_points(group="console_scripts", name="ray")
    assert (sys.executable, "-m", script.module) == compat.RAY_COMMAND
    source = ray_source(script.module.removeprefix("ray.").replace(".", "/") + ".py")
    assert f'if __name__ == "__main__":\n    {script.attr}()' in source
    assert compat.NODE_STARTED_LINE in source


@pytest.mark.parametrize(
    ("names", "file"),
    [
        ([compat.NODES_ROUTE], "dashboard/modules/state/state_head.py"),
        (compat.LOOPBACK_ONLY, "_private/ray_constants.py"),
        (compat.NO_USAGE_REPORT, "_common/usage/usage_lib.py"),
    ],
)
def test_ray_still_knows_the_undocumented_names(names, file):
    for name in names:
        assert f'"{name}"' in ray_source(file)


def test_ray_probes_for_a_cloud_only_if_the_file_in_its_home_is_missing(tmp_path):
    compat.disable_cloud_probe(tmp_path)
    (file,) = tmp_path.iterdir()
    assert f'"~/{file.name}"' in ray_source("dashboard/modules/usage_stats/usage_stats_head.py")

    # The code is read and never run, so that this test cannot send the probe itself.
    source = ray_source("_common/usage/usage_lib.py")
    handlers = [
        ast.unparse(node)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ExceptHandler)
    ]
    if_missing = "".join(h for h in handlers if h.startswith("except FileNotFoundError"))
    probe = "get_cloud_from_metadata_requests()"
    assert if_missing.count(probe) == source.count(probe) - source.count(f"def {probe}") > 0


@pytest.mark.parametrize("variable", ["RAY_TMPDIR", "TMPDIR"])
def test_the_last_address_is_read_where_ray_writes_it(tmp_path, monkeypatch, variable):
    from ray._private.utils import write_ray_address

    if variable == "TMPDIR" and sys.platform != "linux":
        variable = "RAY_TMPDIR"  # Ray heeds TMPDIR only on Linux.
    monkeypatch.delenv("RAY_TMPDIR")
    monkeypatch.setenv(variable, str(tmp_path))
    assert compat.last_started_address() == ""
    (tmp_path / "ray").mkdir()
    write_ray_address("127.0.0.1:1234")
    assert compat.last_started_address() == "127.0.0.1:1234"


def test_a_placement_group_is_rebuilt_from_its_id(monkeypatch):
    remove = create_autospec(ray.util.remove_placement_group)
    monkeypatch.setattr(ray.util, "remove_placement_group", remove)
    group_id = ray.PlacementGroupID.of(ray.JobID.from_int(7))
    compat.remove_placement_group(group_id.hex())
    assert remove.call_args.args[0].id == group_id


def test_the_trainer_hands_its_controller_over_instead_of_handling_ctrl_c():
    trainer_class = ray.train.torch.TorchTrainer
    trainer = object.__new__(trainer_class)
    controllers = compat.take_over_interrupts(trainer)
    ((hook, replacement),) = vars(trainer).items()
    assert "signal.SIGINT" in inspect.getsource(getattr(trainer_class, hook))
    start = inspect.getsource(trainer_class._initialize_and_run_controller)
    assert f"self.{hook}(controller)" in start
    replacement("the controller")
    assert controllers == ["the controller"]


def test_block_references_come_in_order():
    from ray.data._internal.execution.interfaces import RefBundle

    # `spec_set` refuses an attribute that the real class lacks.
    bundles = [Mock(spec_set=RefBundle, block_refs=refs) for refs in (["a", "b"], ["c"])]
    dataset = Mock(spec_set=ray.data.Dataset)
    dataset.iter_internal_ref_bundles.return_value = iter(bundles)
    assert list(compat.stream_block_refs(dataset)) == ["a", "b", "c"]
    signature = inspect.signature(ray.data.Dataset.iter_internal_ref_bundles)
    assert signature.return_annotation.__args__ == (RefBundle,)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # A context copies its old options too.
def test_the_scheduler_pauses_after_each_round_in_the_process_that_gets_the_context(monkeypatch):
    context = ray.data.DataContext()
    usual_count = len(context.execution_callback_classes)
    compat.throttle_scheduler(context, pause_seconds=0.25)
    sent = ray.cloudpickle.loads(ray.cloudpickle.dumps(context.copy()))
    (callback_class,) = sent.execution_callback_classes[usual_count:]

    pauses = []
    with monkeypatch.context() as patch:
        patch.setattr(compat.time, "sleep", pauses.append)
        callback_class().on_execution_step(None)
    assert pauses == [0.25]
    scheduler = ray_source("data/_internal/execution/streaming_executor.py")
    assert "callback.on_execution_step(self)" in scheduler


def test_deepspeed_does_not_build_the_shared_memory_collective(monkeypatch):
    import deepspeed
    from deepspeed.comm.torch import build_shm_op

    builder_class = deepspeed.get_accelerator().get_op_builder("ShareMemCommBuilder")
    monkeypatch.setattr(builder_class, "load", lambda self: "built")
    monkeypatch.setitem(deepspeed.ops.__compatible_ops__, builder_class().NAME, True)
    assert build_shm_op() == "built"
    compat.disable_shared_memory_collective()
    assert build_shm_op() is None


@pytest.fixture
def new_engine(alone):
    """Makes bare DeepSpeed engines around one linear layer, and destroys them afterwards."""
    import deepspeed

    compat.disable_shared_memory_collective()
    engines = []

    def build(zero_stage):
        model = torch.nn.Linear(3, 2)
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "zero_allow_untested_optimizer": True,
            "zero_optimization": {
                "stage": zero_stage,
                "reduce_bucket_size": 1024,
                "allgather_bucket_size": 1024,
                "memory_efficient_linear": False,
            },
        }
        optimizer = torch.optim.Adagrad(model.parameters())
        engines.append(deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0])
        return engines[-1]

    yield build
    for engine in engines:
        engine.destroy()


def test_an_engine_exchanges_gradients_until_that_is_disabled(new_engine):
    engine = new_engine(zero_stage=0)
    engine.buffered_allreduce_fallback = exchange = Mock()

    def exchanges_in_a_step():
        exchange.reset_mock()
        engine.backward(engine(torch.ones(3)).sum())
        engine.step()
        return exchange.call_count

    assert exchanges_in_a_step() == 1
    compat.disable_gradient_exchange(engine)
    assert exchanges_in_a_step() == 0


@pytest.mark.parametrize("zero_stage", range(4))
def test_the_torch_optimizer_is_the_one_that_steps(new_engine, zero_stage):
    engine = new_engine(zero_stage)
    optimizer = compat.torch_optimizer(engine)
    assert type(optimizer) is torch.optim.Adagrad
    steps = []
    optimizer.register_step_post_hook(lambda *_: steps.append("step"))
    engine.backward(engine(torch.ones(3)).sum())
    engine.step()
    assert steps == ["step"]
