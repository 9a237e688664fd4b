"""Train the error model, and write it and its model card to models/. It is seeded, and takes about 6 minutes.

pip install '.[train]' && python -m tools.train
"""

import os

# The pool has one process for each core, and single-threaded sums are reproducible.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import argparse
import json
import multiprocessing
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rtdic.planning.features import FEATURE_NAMES
from tools.training import dissertation, labels, patterns


class DatasetSpec(NamedTuple):
    families: tuple
    first_seed: int
    patterns_per_family: int
    subsets_per_pattern: int
    draw_count: int


class Variant(NamedTuple):
    """A network to train. It predicts the logarithm of the scatter divided by `baseline`."""

    inputs: np.ndarray
    baseline: np.ndarray
    layer_sizes: tuple[int, ...]


MODELS_DIRECTORY = Path(__file__).parents[1] / "models"
TRAINING_SET = DatasetSpec(patterns.TRAINING_FAMILIES, 0, 40, 240, 32)
TEST_SET = DatasetSpec(patterns.HELD_OUT_FAMILIES, 10**6, 8, 80, 320)
SEEDS_PER_FAMILY = 1000
LAYER_SIZES = (32, 32)
EPOCH_COUNT = 60
ABLATED_INPUTS = {
    "the kernel's own estimate": ["log guided over formula"],
    "the noise shares": [name for name in FEATURE_NAMES if "noise" in name],
    "leverage, order and size": ["order", "log pixels", "log leverage"],
}


def build_dataset(pool, spec, cache_directory):
    """Return the columns of all patterns of `spec`. They are cached unless `cache_directory` is None."""
    cache_path = cache_directory / f"labels-{spec.first_seed}.npz" if cache_directory else None
    if cache_path and cache_path.exists():
        with np.load(cache_path) as cached:
            return dict(cached)
    jobs = []
    for family_index, family in enumerate(spec.families):
        first_seed = spec.first_seed + SEEDS_PER_FAMILY * family_index
        for seed in range(first_seed, first_seed + spec.patterns_per_family):
            jobs.append((family, seed, spec.subsets_per_pattern, spec.draw_count))
    results = pool.starmap(labels.make_rows, jobs, chunksize=1)
    dataset = {name: np.concatenate([result[name] for result in results]) for name in results[0]}
    if cache_path:
        np.savez(cache_path, **dataset)
    return dataset


def fit_network(inputs, target, layer_sizes):
    inputs = inputs.astype(np.float32)
    network = MLPRegressor(
        hidden_layer_sizes=layer_sizes,
        activation="tanh",
        batch_size=400,
        max_iter=EPOCH_COUNT,
        tol=0,
        random_state=0,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = make_pipeline(StandardScaler(), network).fit(inputs, target.astype(np.float32))
    # Two offsets are corrected: the mean residual that the last optimizer steps leave, and the bias of the
    # logarithm of an RMS over n draws, which is -1 / (2 n).
    network.intercepts_[-1] += np.mean(target - model.predict(inputs)) + 1 / (2 * TRAINING_SET.draw_count)
    return model


def make_variants(dataset):
    """Return the networks that the model card compares, by their titles. The first is the shipped model."""
    inputs = dataset["ours"]
    dissertation_inputs = np.log1p(dataset["theirs"])
    formula = dataset["formula"]
    variants = {
        "**This model**": Variant(inputs, formula, LAYER_SIZES),
        "The dissertation's network and features, retrained": Variant(
            dissertation_inputs, np.ones_like(formula), dissertation.LAYER_SIZES
        ),
        "This model with the dissertation's features too": Variant(
            np.hstack([inputs, dissertation_inputs]), formula, LAYER_SIZES
        ),
    }
    for description, ablated_names in ABLATED_INPUTS.items():
        is_kept = [name not in ablated_names for name in FEATURE_NAMES]
        variants[f"This model without {description}"] = Variant(inputs[:, is_kept], formula, LAYER_SIZES)
    return variants


def compute_input_ranges(inputs):
    """Return the minimum and maximum of each input, by name."""
    ranges = np.column_stack([inputs.min(0), inputs.max(0)]).astype(float).round(3)
    return dict(zip(FEATURE_NAMES, ranges.tolist(), strict=True))


def export_onnx(model, input_ranges, path):
    """Write `model` as an ONNX graph, with its input scaling folded into the first layer."""
    scaler, network = model
    weights = [network.coefs_[0] / scaler.scale_[:, None], *network.coefs_[1:]]
    offsets = [network.intercepts_[0] - scaler.mean_ @ weights[0], *network.intercepts_[1:]]
    nodes = []
    constants = []
    layer_input = "features"
    for index, (layer_weights, layer_offsets) in enumerate(zip(weights, offsets, strict=True)):
        constants.append(numpy_helper.from_array(np.float32(layer_weights), f"weights{index}"))
        constants.append(numpy_helper.from_array(np.float32(layer_offsets), f"offsets{index}"))
        operands = [layer_input, f"weights{index}", f"offsets{index}"]
        if index == len(weights) - 1:
            nodes.append(helper.make_node("Gemm", operands, ["log_ratio"]))
        else:
            layer_input = f"layer{index}"
            nodes.append(helper.make_node("Gemm", operands, [f"sum{index}"]))
            nodes.append(helper.make_node("Tanh", [f"sum{index}"], [layer_input]))
    graph_input = helper.make_tensor_value_info(
        "features", onnx.TensorProto.FLOAT, [None, len(FEATURE_NAMES)]
    )
    graph_output = helper.make_tensor_value_info("log_ratio", onnx.TensorProto.FLOAT, [None, 1])
    graph = helper.make_graph(nodes, "rtdic error model", [graph_input], [graph_output], constants)
    onnx_model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(onnx_model, {"rtdic_version": "1", "features": json.dumps(input_ranges)})
    onnx.save(onnx_model, path)


def predict_scatter(models, dataset):
    """Return the predicted scatter in px of two analytic formulas and of each network, by title."""
    noise = dataset["theirs"][:, dissertation.NOISE_COLUMN]
    sssig = dataset["theirs"][:, dissertation.SSSIG_COLUMN]
    predictions = {
        "sqrt(2) noise / sqrt(SSSIG)": noise * np.sqrt(2 / sssig),
        "sqrt(2) noise sqrt(inverse Hessian)": dataset["formula"],
    }
    for model, (title, variant) in zip(models, make_variants(dataset).items(), strict=True):
        predictions[title] = variant.baseline * np.exp(model.predict(variant.inputs.astype(np.float32)))
    return predictions


def format_results(training_set, test_set, predictions, input_ranges):
    """Return the Results section of the model card, as Markdown."""
    family_names = [patterns.get_family_name(family) for family in TEST_SET.families]
    training_row_count = len(training_set["scatter"])
    lines = [
        f"It was trained on {training_row_count:,} rows, and is tested on {len(test_set['scatter']):,}.",
        "",
        f"| Median relative error | {' | '.join(family_names)} | all |",
        "|" + "---|" * (len(family_names) + 2),
    ]
    for title, predicted in predictions.items():
        errors = np.abs(predicted / test_set["scatter"] - 1)
        medians = [np.median(errors[test_set["family"] == name]) for name in family_names]
        medians.append(np.median(errors))
        lines.append(f"| {title} | {' | '.join(f'{median:.1%}' for median in medians)} |")
    lines += ["", "| Input | Least | Greatest |", "|---|---|---|"]
    lines += [f"| {name} | {low:g} | {high:g} |" for name, (low, high) in input_ranges.items()]
    return "\n".join(lines)


def update_model_card(results):
    """Replace the last section of the model card."""
    path = MODELS_DIRECTORY / "README.md"
    heading = "## Results\n\n"
    introduction, _, _ = path.read_text().partition(heading)
    path.write_text(f"{introduction}{heading}{results}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=Path, metavar="DIRECTORY", help="cache the labels in this directory")
    cache_directory = parser.parse_args().labels
    labels.make_rows(patterns.draw_soft, 0, 8, 1)  # compiles the kernels once, before the pool starts
    with multiprocessing.get_context("spawn").Pool() as pool:
        training_set = build_dataset(pool, TRAINING_SET, cache_directory)
        test_set = build_dataset(pool, TEST_SET, cache_directory)
        jobs = [
            (variant.inputs, np.log(training_set["scatter"] / variant.baseline), variant.layer_sizes)
            for variant in make_variants(training_set).values()
        ]
        models = pool.starmap(fit_network, jobs, chunksize=1)
    input_ranges = compute_input_ranges(training_set["ours"])
    export_onnx(models[0], input_ranges, MODELS_DIRECTORY / "error_model.onnx")
    results = format_results(training_set, test_set, predict_scatter(models, test_set), input_ranges)
    update_model_card(results)
    print(results)


if __name__ == "__main__":
    main()
