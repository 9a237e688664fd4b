"""The [alarms] and [health] sections. docs/reference/alarms.md explains them."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rtdic.config.section import Section

Quantity = Literal[
    "u", "v", "w", "magnitude", "exx", "eyy", "exy", "major", "minor", "von_mises", "temperature"
]


class Alarm(Section):
    """Levels and `deadband` are in the signal's unit, per second for a rate. Times are in seconds."""

    gauge: str | None = None
    channel: str | None = None
    field: Quantity | None = None
    value: str | None = None
    kind: Literal["high", "low", "rate"] = "high"
    warning: float | None = None
    trip: float | None = None
    deadband: float = Field(default=0.0, ge=0)
    on_delay: float = Field(default=0.0, ge=0)
    off_delay: float = Field(default=0.0, ge=0)
    latch: bool = True
    rate_window: float = Field(default=1.0, gt=0)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if [self.gauge, self.channel, self.field].count(None) != 2:
            raise ValueError("needs exactly one of gauge, channel and field")
        levels = [level for level in (self.warning, self.trip) if level is not None]
        if not levels:
            raise ValueError("needs a warning or a trip level")
        if levels != sorted(levels, reverse=self.kind == "low"):
            raise ValueError(f"is of kind {self.kind}, so its warning would come after its trip")
        if self.kind == "rate" and levels[0] <= self.deadband:
            raise ValueError("watches the size of a rate, so its levels must be above its deadband and 0")
        return self


class Health(Section):
    valid_share: float = Field(default=0.8, gt=0, le=1)
    """The fraction of points that must be valid."""
    timeout: float | None = Field(default=None, gt=0)
    """The longest time without a field, in seconds."""
