"""The keyword arguments that all trackers accept, and their validation."""

from dataclasses import dataclass
from os import PathLike
from typing import TypedDict, get_args

import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Image
from rtdic.correlation.renewal import Strategy
from rtdic.defaults import PREFILTER_SIGMA, REFERENCE_STRATEGY, SUBSET_SHAPE
from rtdic.errors import InputError
from rtdic.planning.checks import Shape, check_image, is_auto, make_layout
from rtdic.planning.plan import Geometry, Plan, SizingTarget, make_plan
from rtdic.planning.sizing import Choice

_MAX_THREADS = 256


class Options(TypedDict, total=False):
    shape: Shape | ArrayLike
    """The subset shape, "square" (the default) or "circle", for all points or for each."""
    prefilter: float
    """The sigma in px of a Gaussian blur, which reduces the bias on aliased patterns. The default is 0."""
    mask: ArrayLike | None
    """An array with the reference's shape. Subsets are trimmed to its non-zero pixels."""
    references: Strategy
    """When references are renewed: "incremental" (the default; when the pattern has changed), "fixed"
    (never) or "every-frame".
    """
    live: bool
    """Whether the recovery of lost points has a time budget. Recovery may then take several frames."""
    target_sigma: float | None
    """For subset="auto": the largest acceptable scatter, in px."""
    target_um: float | None
    """For subset="auto": the largest acceptable scatter, in micrometres."""
    noise: float | None
    """For subset="auto": the sigma of the camera noise in grey levels. None estimates it from the
    reference.
    """
    model: str | PathLike[str] | None
    """For subset="auto": the path of an error model. None uses the built-in model."""


@dataclass(frozen=True)
class TrackerOptions:
    """The settings of a tracker that do not depend on its points. See `Options` and `Tracker`."""

    threads: int = 1
    references: Strategy = REFERENCE_STRATEGY
    live: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.threads, int | np.integer) and 1 <= self.threads <= _MAX_THREADS):
            raise InputError(f"threads must be from 1 to {_MAX_THREADS}, not {self.threads!r}.")
        if self.references not in get_args(Strategy):
            raise InputError(f"references must be one of {get_args(Strategy)}, not {self.references!r}.")


def prepare_tracking(
    references: dict[str, Image],
    geometry: Geometry,
    points: ArrayLike,
    subset: ArrayLike,
    order: ArrayLike,
    threads: int,
    options: Options,
) -> tuple[Plan, TrackerOptions, Choice | None]:
    """Validate a tracker's arguments and make its plan.

    The keys of `references` name the images in error messages. The `Choice` is None unless `subset` is
    "auto".
    """
    unknown_names = options.keys() - Options.__annotations__.keys()
    if unknown_names:
        raise TypeError(f"A tracker takes no argument {unknown_names.pop()!r}.")
    images = tuple(check_image(image, name) for name, image in references.items())
    tracker_options = TrackerOptions(
        threads, options.get("references", REFERENCE_STRATEGY), options.get("live", False)
    )
    shape = options.get("shape", SUBSET_SHAPE)
    prefilter = options.get("prefilter", PREFILTER_SIGMA)
    layout = make_layout(images[0], points, subset, order, shape, prefilter, options.get("mask"))
    noise = options.get("noise")
    aim = SizingTarget(
        options.get("target_sigma"), options.get("target_um"), (noise, noise), options.get("model")
    )
    if not is_auto(subset) and (aim.target_sigma or aim.target_um):
        raise InputError('target_sigma or target_um needs subset="auto". Remove the target or the subset.')
    plan, choice = make_plan(images, geometry, layout, aim if is_auto(subset) else None)
    return plan, tracker_options, choice
