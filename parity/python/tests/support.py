"""Reads records and reports without the package's own reader."""

import json

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file


def read(folder, step):
    return load_file(folder / f"step-{step:06}.safetensors")


def notes(folder, step, key):
    with safe_open(folder / f"step-{step:06}.safetensors", "numpy") as file:
        return json.loads((file.metadata() or {})[key])


def steps_in(folder):
    return sorted(int(file.stem[5:]) for file in folder.glob("step-*"))


def assert_same_bits(left, right):
    assert left.keys() == right.keys()
    for name, array in left.items():
        assert (array.shape, array.tobytes()) == (right[name].shape, right[name].tobytes()), name


def assert_close(left, right, tolerance=1e-5):
    assert left.keys() == right.keys()
    for name, array in left.items():
        np.testing.assert_allclose(array, right[name], rtol=tolerance, atol=tolerance, err_msg=name)


def output_order(folder, step):
    return [call["output"].removeprefix("output/") for call in notes(folder, step, "layers")]


def onset(report):
    return report.details["first"]["step"], report.details["first"]["name"]


def diverged(report):
    """The tensors that diverge in the first step that has any."""
    return {tensor["name"] for tensor in report.details["first"]["tensors"] if tensor["verdict"] == "diverged"}


def diverged_groups(report):
    return {name.partition("/")[0] for name in diverged(report)}


def outcome(report):
    return report.verdict, report.details["judged_steps"]
