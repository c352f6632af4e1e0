"""What commands and sweeps know about a learner before torch is imported."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from cluster.common.errors import InputError
from data_service.core.facts import Kind
from trainers.config.settings import RunSettings
from trainers.output.sections import Part, metrics_section
from trainers.runs.records import CompanionRecord, RunMetrics

if TYPE_CHECKING:
    from trainers.training.learner import Learner


def ranking_sections(metrics: RunMetrics) -> list[Part]:
    rows = {"validation": metrics.valid} | ({"test": metrics.test} if metrics.test else {})
    return [metrics_section("Ranking", rows)]


@dataclass(frozen=True)
class LearnerSpec:
    learner: str
    """`module:Class` of its `Learner`. It is a name, so that bad input is refused at once."""
    kind: Kind
    """What it learns from."""
    settings: type[RunSettings]
    sections: Callable[[RunMetrics], list[Part]] = ranking_sections
    """The tables and plots of its report."""
    changes_epoch_validation: tuple[str, ...] = ()
    """The settings that decide which queries an epoch is validated on."""
    prepare_companion: Callable[..., CompanionRecord | None] | None = None
    """Takes the settings, the stored facts, the model's folder, the store that the facts are from
    and the model to update. If it returns a record, the workers train `Learner.companion`."""

    @staticmethod
    def find(name: str) -> "LearnerSpec":
        """`module:NAME` of a spec, or the name of a package in `trainers` that has `spec.SPEC`."""
        try:
            spec = resolve_name(name if ":" in name else f"trainers.{name}.spec:SPEC")
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"There is no learner {name!r} ({error}). "
                "Name one such as diffutkg or clkge, or give module:NAME of a LearnerSpec."
            ) from None
        if not isinstance(spec, LearnerSpec):
            raise InputError(f"The learner {name!r} is not a LearnerSpec.")
        return spec

    def learner_class(self) -> "type[Learner[Any, Any]]":
        return resolve_name(self.learner)
