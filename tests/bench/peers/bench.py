"""Times one training step of one workload in one peer, and prints a line of JSON.

python bench.py torch compile ganomaly
"""

from __future__ import annotations

import argparse
import importlib
import json
import resource
import statistics
import time

from catalogue import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("torch", "tf", "jax"))
    parser.add_argument("mode", choices=("eager", "compile", "function", "xla", "jit"))
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--seconds", type=float, default=4.0)
    parser.add_argument("--matmul-precision", choices=("f32", "bf16"), default="f32", help="bf16 is PyTorch's autocast")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=JSON")
    args = parser.parse_args()

    backend = importlib.import_module(f"{args.peer}_backend")
    options = {key: json.loads(value) for key, value in (item.split("=", 1) for item in args.set)}
    workload = WORKLOADS[args.workload](**options, **({"batch": args.batch} if args.batch else {}))
    trainer = backend.Trainer(workload, args.mode)
    trainer.autocast = args.matmul_precision == "bf16"
    batch = trainer.put(workload.batch())
    result = {"peer": f"{args.peer} {backend.VERSION}", "mode": args.mode, "workload": args.workload}

    def timed_step() -> float:
        start = time.perf_counter()
        result.setdefault("first_losses", trainer.step(batch))
        return 1e3 * (time.perf_counter() - start)

    try:
        result["first_step_ms"] = round(timed_step(), 1)
    except Exception as error:  # a peer that cannot run the workload is a result too
        result["error"] = f"{type(error).__name__}: {str(error).strip().splitlines()[-1][:200]}"
    else:
        timed_step()
        times: list[float] = []
        while len(times) < 5 or sum(times) < 1e3 * args.seconds:
            times.append(timed_step())
        result["step_ms"] = round(statistics.median(times), 3)
        result["peak_rss_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps(result))


if __name__ == "__main__":
    main()
