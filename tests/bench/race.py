"""Times Lockstep and its peers in turn, checks that all compute the same step, and prints the tables."""

from __future__ import annotations

import argparse
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

from contestants import FLOPS, HERE, PACKAGES, Contestant, gigaflops, install, peers_for

TUNED = ("ganomaly", "wgan-gp-critic", "time-distributed", "rnn-batchnorm")
UNTUNED = ("resnet", "transformer")
WIDER = ("gpt-long", "gpt-wide", "mobilenet", "unet", "lstm", "mlp", "embedding", "dilated")
WORKLOADS = TUNED + UNTUNED + WIDER
ABLE = {"torch": WORKLOADS, "tf": TUNED, "jax": (*TUNED, "transformer", "gpt-long", "gpt-wide")}
SAME_LOSS = {"f32": 1e-3, "bf16": 2e-2}
MATMUL_SIZE = "2048"
# A peer that is this much slower than the best of its kind in the first round is not run again.
CONTENDING = 1.2


def step_ms(contestant: Contestant) -> float:
    return median(contestant.values("step_ms"))


def best(contestants: list[Contestant], key: str) -> Contestant:
    return min(contestants, key=lambda contestant: median(contestant.values(key)))


@dataclass
class Race:
    workload: str
    graph: Contestant
    eager: Contestant
    peers: list[Contestant]

    def finishers(self, eager: bool | None = None) -> list[Contestant]:
        return [peer for peer in self.peers if peer.runs and eager in (None, peer.mode == "eager")]

    def contenders(self) -> list[Contestant]:
        return [
            peer
            for peer in self.finishers()
            if step_ms(peer) <= CONTENDING * step_ms(best(self.finishers(peer.mode == "eager" or None), "step_ms"))
        ]

    def run(self, rounds: int, seconds: float, precision: str) -> None:
        for number in range(rounds):
            for contestant in [self.graph, self.eager, *(self.contenders() if number else self.peers)]:
                contestant.time(seconds, "--matmul-precision", precision)
                outcome = contestant.error or f"{contestant.runs[-1]['step_ms']:.4g} ms"
                print(f"{self.workload}, round {number + 1}: {contestant.name}: {outcome}", file=sys.stderr)
        if not (self.graph.runs and self.eager.runs and self.finishers(eager=True)):
            sys.exit(f"{self.workload}: Lockstep and at least one eager peer must run")

    def disagreements(self, precision: str) -> list[str]:
        """All peers start from the same weights, so their first losses must agree. The checker judges the fastest."""
        first, *others = self.finishers()
        problems = [
            f"{self.workload}: {peer.name} and {first.name} differ in {name}"
            for peer in others
            for name, loss in first.runs[0]["first_losses"].items()
            if not math.isclose(peer.runs[0]["first_losses"][name], loss, rel_tol=SAME_LOSS[precision])
        ]
        fastest = best(self.finishers(), "step_ms")
        verdict = fastest.verdict()
        if verdict not in ("identical", "rounding"):
            problems.append(f"{self.workload}: against {fastest.name} the checker says: {verdict}")
        return problems


def spread(contestant: Contestant) -> str:
    times = contestant.values("step_ms")
    return f"{median(times):.3g} ({min(times):.3g} to {max(times):.3g})"


def print_table(heading: list[str], rows: list[list[str]]) -> None:
    print("\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows]), end="\n\n")


def lead(ours: Contestant, peers: list[Contestant]) -> float:
    return step_ms(best(peers, "step_ms")) / step_ms(ours)


def speed_row(race: Race, ours: Contestant, peers: list[Contestant]) -> list[str]:
    peer = best(peers, "step_ms")
    return [race.workload, spread(ours), peer.name, spread(peer), f"{lead(ours, peers):.2f}"]


def print_matmuls(python: Path, rounds: int) -> None:
    rates = [
        (gigaflops(FLOPS, MATMUL_SIZE), gigaflops(python, HERE / "peers" / "matmul.py", MATMUL_SIZE))
        for _ in range(rounds)
    ]
    ours, theirs = (median(column) for column in zip(*rates, strict=True))
    print(f"A matmul of size {MATMUL_SIZE}: {ours:.0f} GFLOP/s, against {theirs:.0f} in PyTorch.\n")


def share_cells(ours: Contestant, peers: list[Contestant], key: str) -> list[str]:
    own = median(ours.values(key))
    if not peers:
        return [f"{own:.0f}", "", ""]
    peer = best(peers, key)
    other = median(peer.values(key))
    return [f"{own:.0f}", f"{other:.0f} ({peer.name})", f"{own / other:.0%}"]


def print_races(races: list[Race]) -> None:
    peak = gigaflops(FLOPS, "peak")
    print(f"Fused multiply-adds alone reach {peak:.0f} GFLOP/s.\n")
    print_table(
        ["workload", "graph mode, ms", "fastest peer", "its ms", "times as fast", "share of the peak"],
        [
            [
                *speed_row(race, race.graph, race.finishers()),
                f"{race.graph.operations() / step_ms(race.graph) / peak / 1e6:.0%}",
            ]
            for race in races
        ],
    )
    if leads := [lead(race.graph, race.finishers()) for race in races if race.workload in WIDER]:
        print(f"Geometric mean of the {len(leads)} wider workloads: {geometric_mean(leads):.2f}.\n")
    print_table(
        ["workload", "eager mode, ms", "fastest eager peer", "its ms", "times as fast"],
        [speed_row(race, race.eager, race.finishers(eager=True)) for race in races],
    )
    print_table(
        ["workload", "first step, ms", "quickest compiled peer", "share", "peak MB", "leanest peer", "share"],
        [
            [
                race.workload,
                *share_cells(race.graph, race.finishers(eager=False), "first_step_ms"),
                *share_cells(race.graph, race.finishers(), "peak_rss_mb"),
            ]
            for race in races
        ],
    )


def scaling_row(workload: str, rounds: int, seconds: float) -> list[str]:
    usual, alone, tenfold = (Contestant(workload, "lockstep", "graph") for _ in range(3))
    for _ in range(rounds):
        usual.time(seconds, "--threads", "2")
        alone.time(seconds, "--threads", "1")
        tenfold.time(seconds, "--threads", "2", "--set", f"batch={10 * usual.runs[0]['options']['batch']}")
    ratios = ((alone, "step_ms"), (tenfold, "step_ms"), (tenfold, "peak_rss_mb"))
    return [workload, *(f"{median(other.values(key)) / median(usual.values(key)):.2f}" for other, key in ratios)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev.sh bench", description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="may repeat; by default all")
    parser.add_argument("--without", action="append", choices=("tf", "jax"), default=[], help="a peer; may repeat")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="of timed steps per run")
    parser.add_argument("--only", choices=("peers", "scaling"))
    parser.add_argument(
        "--matmul-precision", choices=SAME_LOSS, default="f32", help="with bf16 the only peer is PyTorch's autocast"
    )
    for peer, package in PACKAGES.items():
        text = f"a Python that has {package}, NumPy and safetensors, in place of installing them; may repeat"
        parser.add_argument(f"--{peer}", action="append", type=Path, metavar="PYTHON", help=text)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    workloads = arguments.workload or WORKLOADS
    precision = arguments.matmul_precision
    processor = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    print(f"{processor.partition(':')[2].strip()}, {len(os.sched_getaffinity(0))} cores\n")

    races = []
    if arguments.only != "scaling":
        invited = [peer for peer in PACKAGES if peer not in arguments.without] if precision == "f32" else ["torch"]
        needed = [peer for peer in invited if set(workloads) & set(ABLE[peer])]
        pythons = [(peer, python) for peer in needed for python in getattr(arguments, peer) or [install(peer)]]
        for workload in workloads:
            able = [(peer, python) for peer, python in pythons if workload in ABLE[peer]]
            ours = [Contestant(workload, "lockstep", mode) for mode in ("graph", "eager")]
            races.append(Race(workload, ours[0], ours[1], peers_for(workload, able)))
            races[-1].run(arguments.rounds, arguments.seconds, precision)
        print(f"Products are in {precision}, on {races[0].graph.runs[0]['matmul_instructions']}.\n")
        print_races(races)
        print_matmuls(dict(pythons)["torch"], arguments.rounds)
    if arguments.only != "peers":
        print_table(
            [
                "workload",
                "one thread's time over two's",
                "time at ten times the batch",
                "memory at ten times the batch",
            ],
            [scaling_row(workload, arguments.rounds, arguments.seconds) for workload in workloads if workload in TUNED],
        )
    if problems := [problem for race in races for problem in race.disagreements(precision)]:
        sys.exit("\n".join(problems))
    if races:
        print("All compute the same step.")


if __name__ == "__main__":
    main()
