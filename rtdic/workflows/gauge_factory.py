"""Creates the gauges that a config describes. They read fields in stitched coordinates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from rtdic.analysis import gauges
from rtdic.analysis.region_sampling import STRAIN_QUANTITIES
from rtdic.config import gauges as gauge_settings
from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.planning.region import make_polygon

_MAX_SUBSET_OUTLIER_COUNT = 25  # empirical


@contextmanager
def prefix_errors(subject: str) -> Iterator[None]:
    """Put `subject` and a colon before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def create_gauge(config: Config, settings: gauge_settings.Gauge) -> gauges.Gauge:
    match settings:
        case gauge_settings.Point():
            return gauges.PointGauge(settings.at.stitched)
        case gauge_settings.Extensometer():
            return gauges.Extensometer(settings.start.stitched, settings.end.stitched)
        case gauge_settings.Crack():
            reach = config.correlation.nominal_subset
            return gauges.CrackGauge(settings.start.stitched, settings.end.stitched, reach)
    polygon = make_polygon(settings.region.stitched).tolist()
    also = [make_polygon(figure.stitched).tolist() for figure in settings.also]
    if isinstance(settings, gauge_settings.Pose):
        return gauges.PoseGauge(polygon=polygon, also=also, coverage=settings.coverage)
    return gauges.AreaGauge(
        polygon=polygon, also=also, coverage=settings.coverage, quantity=settings.quantity
    )


def create_gauges(config: Config) -> dict[str, gauges.Gauge]:
    """Return the gauges that read a field, by name. Vibration gauges read other gauges, and are left out."""
    by_name = {}
    for name, settings in config.gauges.items():
        if not isinstance(settings, gauge_settings.Vibration):
            with prefix_errors(f"Gauge {name!r}"):
                by_name[name] = create_gauge(config, settings)
    return by_name


def create_field_gauges(config: Config, subset: int | None = None) -> dict[str, gauges.FieldGauge]:
    """Return the whole-field statistics that alarms monitor, by quantity.

    Their extremes skip as many points as one defect can affect. A dust particle is in every subset that
    overlaps it, and one wrong point is in every strain window around it. `subset` is the median subset width
    in px, or None for the nominal width.
    """
    subset = subset or config.correlation.nominal_subset
    overlapping_subset_count = min(math.ceil(subset / config.grid.step) ** 2, _MAX_SUBSET_OUTLIER_COUNT)
    return {
        alarm.field: gauges.FieldGauge(
            quantity=alarm.field,
            coverage=config.health.valid_share,
            outlier_count=config.strain.window**2
            if alarm.field in STRAIN_QUANTITIES
            else overlapping_subset_count,
        )
        for alarm in config.alarms.values()
        if alarm.field
    }
