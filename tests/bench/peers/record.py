"""Runs a workload in one peer and writes the run as a record (see docs/records.md).

python record.py torch eager ganomaly OUT --dtype float64 --set batch=3 --set width=3
"""

from __future__ import annotations

import argparse
import importlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from workloads import Workload

from catalogue import WORKLOADS


def write_record(out: Path, trainer: Any, workload: Workload, steps: int, dtype: str, header: dict[str, Any]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / "run.json").write_text(json.dumps({"format": 1, **header}, indent=2) + "\n")
    save_file(trainer.snapshot(), out / "step-000000.safetensors")
    for step in range(1, steps + 1):
        batch = {
            k: v.astype(np.float32).astype(dtype) if v.dtype.kind == "f" else v for k, v in workload.batch().items()
        }
        losses = trainer.step(trainer.put(batch))
        tensors = trainer.snapshot()
        tensors.update({f"input/{k}": v for k, v in batch.items()})
        tensors.update({f"loss/{k}": np.array(v, dtype) for k, v in losses.items()})
        save_file(tensors, out / f"step-{step:06}.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("torch", "tf", "jax"))
    parser.add_argument("mode", choices=("eager", "compile", "function", "xla", "jit"))
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32", help="float64: torch only")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=JSON")
    args = parser.parse_args()

    options = {key: json.loads(value) for key, value in (item.split("=", 1) for item in args.set)}
    workload = WORKLOADS[args.workload](seed=args.seed, **options)
    backend = importlib.import_module(f"{args.peer}_backend")
    trainer = backend.Trainer(workload, args.mode, *([args.dtype] if args.dtype == "float64" else []))
    producer = f"{args.peer} {backend.VERSION}, {args.mode}, {args.dtype}"
    header = {"producer": producer, "scenario": args.workload, "options": options}
    write_record(args.out, trainer, workload, args.steps, args.dtype, header)


if __name__ == "__main__":
    main()
