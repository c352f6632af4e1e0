"""The loop in the calling process, without Ray: `cluster.workers=0`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cluster.common.shell import say
from cluster.training.alone import like_a_supervised_worker, only_worker
from trainers.training.loop import Loop
from trainers.training.plan import Plan
from trainers.training.progress import Message
from trainers.training.scaling import with_scale_for


def fit_in_process(plan: Plan, watch: Callable[[Any], None]) -> None:
    def tell(message: Message) -> None:
        if isinstance(message, str):
            say(message)
        else:
            watch(message)

    with like_a_supervised_worker(), only_worker(plan.settings.cluster) as ranks:
        plan = with_scale_for(plan, ranks.count)
        learner = plan.spec.learner_class()(plan.settings, plan.store, ranks)
        replace(Loop.without_ray(plan, learner), tell=tell).fit()
