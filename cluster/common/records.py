"""The base class of everything that is stored as JSON or YAML: manifests, metrics and the like."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from cluster.common.errors import InputError


class Record(BaseModel):
    """A typed, immutable JSON object.

    It is written with exactly the keys that it was given or read with, so a key that a release
    added stays absent from older files. Keys that the class does not declare are kept, which lets
    shared code carry a learner's own metrics.
    """

    model_config = ConfigDict(
        extra="allow", frozen=True, populate_by_name=True, ser_json_inf_nan="constants"
    )

    @classmethod
    def parse(cls, value: Any, place: object) -> Self:
        """Check a value that was read from the file at `place`."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"])) or "its content"
            raise InputError(f"{place} is damaged: {key}: {problem['msg']}.") from None

    @classmethod
    def of(cls, *records: "Record") -> Self:
        """Merge `records` into one of this type. Where two have a key, the later one wins."""
        merged: dict[str, Any] = {}
        for record in records:
            merged |= record.as_json()
        return cls.model_validate(merged)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values for some declared fields, which are checked again."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}.")
        return self.model_validate(self._given() | changes)

    def without(self, *keys: str) -> Self:
        kept = {key: value for key, value in self._given().items() if key not in keys}
        return self.model_validate(kept)

    def _given(self) -> dict[str, Any]:
        """Return the keys that were given or read, and none that only has its default."""
        return {key: value for key, value in self if key in self.model_fields_set}
