"""Nothing is left over: other state, the end of a run, other threads, sparse gradients and supplied seeds."""

import pytest

from checking import CLASSIFIER, assert_cause, assert_passes, edit, report_of, run, summary

STEP = "    optimizer.step()\n"
LOOP = "for step,"
WITH_NORM = edit(CLASSIFIER, "nn.LayerNorm(16)", "nn.BatchNorm1d(16)")
ENDLESS = edit(CLASSIFIER, "enumerate(data, 1)", "enumerate(data * 1000, 1)")


def with_state(made, updated, script=CLASSIFIER):
    return edit(script, LOOP, f"{made}\n{LOOP}", STEP, f"{STEP}    {updated}\n")


IN_A_CLOSURE = with_state(
    "def follow():\n    kept = [[each.detach().clone()] for each in model.parameters()]\n"
    "    return lambda: [old[0].lerp_(new.detach(), 0.1) for old, new in zip(kept, model.parameters())]\n"
    "update = follow()",
    "update()",
)
IN_A_MODULE = with_state(
    "average = copy.deepcopy(model).requires_grad_(False)",
    "[old.lerp_(new.detach(), 0.1) for old, new in zip(average.parameters(), model.parameters())]",
)
ONLY_PREDICTION_READS = edit(CLASSIFIER, LOOP, f"model.register_buffer('threshold', torch.tensor([0.5, 0.2]))\n{LOOP}")
CENTRES = with_state("centres = torch.zeros(3)", "centres = 0.9 * centres + 0.1 * model(x).detach().mean(0)")
CLAMPED = ENDLESS + "    model[0].weight.data.clamp_(-0.3, 0.3)\n"
SPARSE = edit(
    CLASSIFIER,
    *("nn.Linear(6, 16)", "nn.EmbeddingBag(50, 16, sparse=True)", "model(x)", "model((x * 5).abs().long())"),
    *("optim.Adam", "optim.SGD"),
)
SPARSE_ADAM = edit(SPARSE, "SGD(model.parameters()", "SparseAdam(model[0].parameters()")
IN_HOOKS = edit(
    CLASSIFIER,
    "optimizer = torch.optim.Adam(model.parameters(), lr=0.01)",
    """optimizers = {each: torch.optim.Adam([each], lr=0.01) for each in model.parameters()}
for each in optimizers:
    each.register_post_accumulate_grad_hook(lambda weight: optimizers[weight].step())""",
    *("optimizer.zero_grad", "model.zero_grad", STEP, ""),
)

DIFFERENT = {
    "a rate of optimizers that step in hooks": (CLASSIFIER, edit(IN_HOOKS, "0.01", "0.02"), 1),
    "weights replaced by their average": (
        IN_A_MODULE,
        IN_A_MODULE + "model.load_state_dict(average.state_dict())\n",
        4,
    ),
    "an average in a closure": (IN_A_CLOSURE, edit(IN_A_CLOSURE, "0.1)", "0.2)"), 2),
    "an average in a closure and in a module": (IN_A_CLOSURE, edit(IN_A_MODULE, "0.1)", "0.2)"), 2),
    "an average that is never updated": (IN_A_CLOSURE, edit(IN_A_CLOSURE, "    update()\n", ""), 2),
    "an average on one side": (CLASSIFIER, IN_A_MODULE, 3),
    "a buffer that only prediction reads": (ONLY_PREDICTION_READS, edit(ONLY_PREDICTION_READS, "0.2]", "0.3]"), 1),
    "statistics on one side": (WITH_NORM, edit(WITH_NORM, "1d(16)", "1d(16, track_running_stats=False)"), 1),
    "a running mean of the outputs": (CENTRES, edit(CENTRES, "0.9 * centres", "0.8 * centres"), 3),
    "after the last update": (CLASSIFIER, CLASSIFIER + "model[0].bias.data.zero_()\n", 4),
    "statistics after the last update": (WITH_NORM, WITH_NORM + "model(x + 1)\n", 4),
    "the left ends early": (CLASSIFIER + "    if step == 2:\n        break\n", CLASSIFIER, 3),
    "the right ends early": (CLASSIFIER, CLASSIFIER + "    if step == 2:\n        raise SystemExit\n", 3),
    "a seed of 0 is lost": (CLASSIFIER, edit(CLASSIFIER, "torch.manual_seed(0)", ""), 1),
    "the rate of a sparse gradient": (SPARSE, edit(SPARSE, "lr=0.01", "lr=0.0101"), 1),
    "the betas of a sparse gradient": (SPARSE_ADAM, edit(SPARSE_ADAM, "lr=0.01", "lr=0.01, betas=(0.8, 0.999)"), 1),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_what_differs_is_found_at_its_step(check, name):
    left, right, step = DIFFERENT[name]
    report = check(left, right, flags=["--reruns", 0])
    assert (report["first"] or {}).get("step") == step, summary(report)


LOGGED = edit(
    ENDLESS,
    *(
        LOOP,
        f"total = torch.zeros(())\n{LOOP}",
        "    loss.backward()\n",
        "    loss.backward()\n    total += loss.detach()\n",
    ),
    *(STEP, f"{STEP}    if step % 1 == 0:\n        total -= total\n"),
)

ALIKE = {
    "a sum for the log that is cleared at other steps": (LOGGED, edit(LOGGED, "% 1", "% 2")),
    "optimizers that step in hooks": (CLASSIFIER, IN_HOOKS),
    "an average in a closure and in a module": (IN_A_CLOSURE, IN_A_MODULE),
    "a running sum for the log": (CLASSIFIER, with_state("total = torch.zeros(())", "total += loss.detach()")),
    "a copy to measure the update by": (
        CLASSIFIER,
        edit(
            CLASSIFIER,
            STEP,
            f"    old = model[0].weight.detach().clone()\n{STEP}    change = model[0].weight.data - old\n",
        ),
    ),
    "sparse and dense gradients": (SPARSE, edit(SPARSE, "sparse=True", "sparse=False")),
    "the next step begins otherwise": (
        edit(WITH_NORM, "range(4)", "range(9)", "model(x), y)", "model(x) + model(x * 2).detach(), y)"),
        edit(WITH_NORM, "range(4)", "range(9)", "model(x), y)", "model(x) + torch.no_grad()(model)(x * 2), y)"),
    ),
}


@pytest.mark.parametrize("name", ALIKE)
def test_the_same_training_passes_however_its_state_is_kept(check, name):
    assert_passes(check(*ALIKE[name]))


def test_state_that_cannot_be_compared_is_named(check):
    report = check(CLASSIFIER, with_state("total = torch.zeros(())", "total += loss.detach()"))
    assert any("Not compared" in note and "right.py:16" in note for note in report["notes"]), summary(report)


def test_what_follows_the_last_judged_update_belongs_to_it(check, tmp_path):
    report = check(CLAMPED, edit(CLAMPED, "0.3, 0.3)", "0.2, 0.3)  # cause"), flags=["--steps", 1, "--reruns", 0])
    assert_cause(tmp_path, report, 1, "attribute")
    assert report["steps"] == 1


def test_a_new_optimizer_for_each_step_does_not_keep_the_check_going(check):
    script = edit(
        ENDLESS,
        "    optimizer.zero_grad()",
        "    optimizer = torch.optim.SGD(model.parameters())\n    model.zero_grad()",
    )
    assert check(script, script)["judged_steps"] == 5


IN_A_THREAD = "import threading\ndef main():\n" + "".join(f"    {line}\n" for line in CLASSIFIER.splitlines())
IN_A_THREAD = "import torch\n" + IN_A_THREAD + "thread = threading.Thread(target=main)\nthread.start()\nthread.join()\n"
PREFETCHED = edit(
    CLASSIFIER,
    *("enumerate(data, 1)", "enumerate(iter(queue.get, None), 1)"),
    LOOP,
    f"""\
import queue, threading
queue = queue.Queue(1)
def load():
    for x, y in data:
        queue.put((x * torch.ones(6) / 2, y))
        for _ in range(200):
            assert (torch.ones(2, dtype=torch.int64) / 2).dtype == torch.float32
    queue.put(None)
threading.Thread(target=load, daemon=True).start()
{LOOP}""",
)


def test_a_loop_in_a_thread_is_judged_as_without_it(check, tmp_path):
    assert check(CLASSIFIER, IN_A_THREAD)["verdict"] == "identical"
    report = check(CLASSIFIER, edit(IN_A_THREAD, "lr=0.01)", "lr=0.02)  # cause"), flags=["--reruns", 0])
    assert_cause(tmp_path, report, 1, "attribute")


def test_a_loader_in_a_thread_is_judged_as_without_it(check, tmp_path):
    assert_passes(check(edit(CLASSIFIER, "model(x)", "model(x / 2)"), PREFETCHED))
    report = check(PREFETCHED, edit(PREFETCHED, "/ 2, y))", "/ 3, y))  # cause"), flags=["--reruns", 0])
    assert_cause(tmp_path, report, 1, "data")


UNSEEDED = edit(CLASSIFIER, "torch.manual_seed(0)", "")


def test_a_supplied_seed_is_named_only_where_it_is_drawn_from(check):
    (note,) = {
        each for each in check(UNSEEDED, CLASSIFIER, flags=["--reruns", 0])["notes"] if "seed of its own" in each
    }
    assert note.startswith("The left draws from PyTorch's generator without")
    shuffled = edit(CLASSIFIER, LOOP, f"np.random.shuffle(data)\n{LOOP}")
    assert any("NumPy's generator" in each for each in check(shuffled, shuffled)["notes"])
    assert not check(CLASSIFIER, CLASSIFIER)["notes"]


def test_one_command_on_both_sides_is_seeded_only_on_request(tmp_path):
    (tmp_path / "a.py").write_text(UNSEEDED)
    assert report_of(tmp_path, "a.py", "a.py", "--steps", 1)["verdict"] == "diverged"
    assert report_of(tmp_path, "a.py", "a.py", "--steps", 1, "--seed", 3)["verdict"] == "identical"


def test_ranks_that_set_no_seed_and_share_no_weights_diverge(tmp_path):
    averaged = "    for each in model.parameters():\n        torch.distributed.all_reduce(each.grad.div_(2))\n"
    (tmp_path / "one.py").write_text(UNSEEDED)
    (tmp_path / "ranks.py").write_text(
        edit(UNSEEDED, LOOP, f"torch.distributed.init_process_group('gloo')\n{LOOP}", STEP, averaged + STEP)
    )
    report = report_of(
        tmp_path, "one.py", "torchrun --nproc-per-node 2 --master-port 29501 ranks.py", "--steps", 1, "--reruns", 0
    )
    assert report["verdict"] == "diverged"


def test_too_little_memory_for_the_shadow_is_said_so(tmp_path, warm_torch):
    limit = """\
import resource
big = torch.ones(25_000_000)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 150_000_000, resource.RLIM_INFINITY))
"""
    (tmp_path / "a.py").write_text(edit(CLASSIFIER, LOOP, limit + LOOP, "model(x)", "model(x * big.mean())"))
    done = run(tmp_path, "a.py", "--python", warm_torch)
    assert done.returncode == 2 and "too little memory" in done.stderr, done.stdout + done.stderr


def test_a_fault_of_the_adapter_is_reported_as_its_own(tmp_path, warm_torch):
    sabotage = "import sys\nsys.modules['lockstep_check.pytorch.seals'].zlib = None\n"
    guarded = edit(CLASSIFIER, LOOP, f"{sabotage}try:\n    model(data[0][0])\nexcept Exception:\n    pass\n{LOOP}")
    (tmp_path / "a.py").write_text(guarded)
    done = run(tmp_path, "a.py", "--python", warm_torch)
    assert done.returncode == 2
    assert "the checker has a fault of its own at pytorch/seals.py" in done.stderr and "a.py:13" in done.stderr
