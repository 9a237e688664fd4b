"""The neural network that corrects the closed-form estimate of a subset's scatter. See models/README.md."""

import json
import os
from functools import cache
from os import PathLike
from pathlib import Path

import numpy as np

from rtdic.arrays import Booleans, Floats
from rtdic.errors import InputError
from rtdic.planning.features import FEATURE_NAMES, Features

VERSION = "1"
_OUT_OF_RANGE_FACTOR = 1.5  # multiplies a prediction whose features are outside the training range; empirical
_RANGE_TOLERANCE = 0.05  # the fraction of a feature's training range by which it may exceed that range
_BATCH_SIZE = 4096  # rows per inference, few enough to fit the CPU cache


class ErrorModel:
    def __init__(self, path: str | PathLike[str]) -> None:
        # Without this variable, onnxruntime starts to send telemetry when it is loaded.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # fatal errors only
        try:
            self._session = onnxruntime.InferenceSession(
                Path(path).read_bytes(), options, ["CPUExecutionProvider"]
            )
            metadata = self._session.get_modelmeta().custom_metadata_map
            ranges = json.loads(metadata["features"])
            self._feature_min, self._feature_max = np.array(list(ranges.values()), np.float32).T
            is_compatible = (
                metadata["rtdic_version"] == VERSION
                and tuple(ranges) == FEATURE_NAMES
                and self._run_inference(self._feature_min[None]).shape == (1,)
            )
        except OSError as error:
            raise InputError(f"Cannot read the error model {path}: {error.strerror}.") from None
        except Exception:  # onnxruntime's exceptions have no other common base class
            is_compatible = False
        if not is_compatible:
            raise InputError(
                f"{path} is not an ONNX error model of version {VERSION}, with rtdic's features."
            )

    def _run_inference(self, rows: Floats) -> Floats:
        batches = (
            self._session.run(None, {"features": rows[start : start + _BATCH_SIZE]})[0]
            for start in range(0, len(rows), _BATCH_SIZE)
        )
        return np.concatenate([np.zeros(0), *(batch.ravel() for batch in batches)])

    def predict(self, features: Features) -> tuple[Floats, Booleans]:
        """Return the scatter in px (N, S, 2), and whether x and y are in the training range (N, S)."""
        is_matchable = np.isfinite(features.formula)
        rows = features.values[is_matchable]
        clipped = np.clip(rows, self._feature_min, self._feature_max)
        ratio = np.exp(self._run_inference(clipped))
        is_within_tolerance = np.abs(rows - clipped) <= _RANGE_TOLERANCE * (
            self._feature_max - self._feature_min
        )
        # Few values are out of range, so indexing is faster than `all` along the short feature axis.
        is_row_in_range = np.ones(len(rows), bool)
        is_row_in_range[np.flatnonzero(~is_within_tolerance) // len(FEATURE_NAMES)] = False
        sigma = features.formula.copy()
        is_in_range = np.ones(is_matchable.shape, bool)
        sigma[is_matchable] *= np.where(is_row_in_range, ratio, _OUT_OF_RANGE_FACTOR * np.maximum(ratio, 1))
        is_in_range[is_matchable] = is_row_in_range
        return sigma, is_in_range[..., 0] & is_in_range[..., 1]


@cache
def load_default_model() -> ErrorModel:
    """Load the included model. It is inside the package in a wheel, and beside it in a checkout."""
    package_directory = Path(__file__).parents[1]
    root = package_directory if (package_directory / "models").is_dir() else package_directory.parent
    return ErrorModel(root / "models" / "error_model.onnx")
