"""Models that are spread over ranks, against one process and against each other."""

import pytest

from checking import CLASSIFIER, assert_passes, confirmed, edit, report_of, summary
from sharding import BACKWARD, BY_HAND, CLIP, FAULTS, IN_BF16, LLAMA, MADE, ONE, STEP, WAYS, on_ranks


@pytest.fixture
def check(tmp_path, warm_ranks):
    def check_texts(*scripts, steps=2, llama=LLAMA):
        names = ["left.py", "right.py"][: len(scripts)]
        for name, script in zip(["llama.py", *names], [llama, *scripts], strict=True):
            (tmp_path / name).write_text(script)
        return report_of(tmp_path, *names, "--python", warm_ranks, "--steps", steps, "--reruns", 0)

    return check_texts


def assert_all_compared(report):
    assert_passes(report)
    tensors = {group["name"]: group["compared"] for group in report["groups"]}
    assert (tensors["grad"], tensors["param"], tensors["opt"]) == (21, 21, 42)
    assert not [note for note in report["notes"] if "not judged" in note or "Not compared" in note]


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_shard_agrees_with_one_process(check, way):
    assert_all_compared(check(ONE, WAYS[way]))


@pytest.mark.parametrize("way", IN_BF16)
def test_so_it_does_in_bf16(check, way):
    assert_all_compared(check(ONE, IN_BF16[way]))


def test_two_ways_agree_with_each_other(check):
    assert_all_compared(check(WAYS["tensor"], WAYS["fsdp1"]))


@pytest.mark.parametrize("way", ["fsdp2", "tensor"])
def test_a_sharded_script_alone_passes(check, way):
    assert_passes(check(WAYS[way], steps=1))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_of_sharding_is_confirmed_at_its_line(check, tmp_path, name):
    script, subject = FAULTS[name]
    # Clipping would hide a factor.
    report = check(
        edit(ONE, CLIP, "") if "clip_grad" not in script and "factor =" not in script else ONE, script, steps=1
    )
    assert [cause["subject"] for cause in confirmed(report)] == [subject], summary(report)
    file, line = confirmed(report)[0]["source"].split(":")
    assert (tmp_path / file).read_text().splitlines()[int(line) - 1].endswith(("# cause", "bias=False))")), summary(
        report
    )


def test_replicas_that_drift_alike_on_both_sides_have_diverged(check):
    forgetful = edit(WAYS["by hand"], BY_HAND, edit(BY_HAND, "model.parameters", "model[:4].parameters"))
    report = check(forgetful, forgetful + "\n", steps=1)
    assert [cause["subject"] for cause in confirmed(report)] == ["replicated weight"], summary(report)
    assert "model/4/weight" in confirmed(report)[0]["advice"]


@pytest.mark.parametrize("way", ["fsdp2", "tensor"])
def test_gradients_that_pile_up_are_found(check, way):
    report = check(ONE, edit(WAYS[way], "optimizer.zero_grad()", "model[1].zero_grad()"))
    assert [cause["right"] for cause in confirmed(report)] == ["added to an earlier one"], summary(report)


def test_an_average_that_one_rank_keeps_otherwise_is_found(check):
    def averaging(script, made, rate):
        update = f"""\
        with torch.no_grad():
            for mean, each in zip(average.parameters(), model.parameters()):
                mean.lerp_(each, {rate})
"""
        return edit(script, MADE, MADE + made, STEP, STEP + update)

    made = "    average = llama().requires_grad_(False)\n"
    sharded = averaging(
        WAYS["fsdp2"], made + "    fully_shard(average, mesh=init_device_mesh('cpu', (2,)))\n", "0.1 + 0.1 * rank"
    )
    report = check(averaging(ONE, made, 0.1), sharded)
    line = next(number for number, text in enumerate(sharded.splitlines(), 1) if "lerp_" in text)
    assert [cause["source"] for cause in confirmed(report)] == [f"right.py:{line}"], summary(report)


def test_a_fault_that_no_trial_mends_is_not_confirmed(check):
    shuffled = edit(WAYS["tensor"], BACKWARD, BACKWARD + "        model[0].weight.grad[rank:].sin_().tanh_()\n")
    report = check(ONE, shuffled, steps=1)
    assert report["verdict"] == "diverged" and not confirmed(report), summary(report)


def test_ranks_replay_a_large_model_together(check):
    large = edit(LLAMA, "= 23, 16, 4", "= 140_001, 16, 4", "(4, 4, 7)", "(2, 2, 3)")
    assert_all_compared(check(ONE, WAYS["fsdp2"], llama=large))
    script, subject = FAULTS["a norm reduced twice"]
    assert [cause["subject"] for cause in confirmed(check(ONE, script, steps=1, llama=large))] == [subject]


@pytest.mark.parametrize(
    "exchange",
    [
        "parts = [torch.empty_like(own) for _ in range(2)]; dist.all_gather(parts, own); whole = torch.cat(parts)",
        "whole = torch.empty(8, 6); dist.all_to_all_single(whole, own.repeat(2, 1))",
        "whole = torch.empty(8, 6); dist.reduce_scatter(whole, [F.pad(own, (0, 0, 4 * rank, 4 - 4 * rank))] * 2)",
        "parts = [own.clone(), own.clone()]; dist.gather(own, parts if rank else None, 1); whole = torch.empty(8, 6); "
        "dist.scatter(whole, [torch.cat(parts)] * 2 if rank else None, 1)",
        "whole = x.clone(); other = whole.chunk(2)[1 - rank].zero_(); "
        "waits = [dist.irecv(other, 1 - rank), dist.isend(own, 1 - rank)]; [each.wait() for each in waits]",
        "whole = F.pad(own, (0, 0, 4 * rank, 4 - 4 * rank)); dist.reduce(whole, 1); dist.broadcast(whole, 1)",
    ],
)
def test_each_collective_is_replayed(check, exchange):
    """The ranks put a batch together again. A result taken as data would leave f32's rounding in the shadow."""
    one = edit(CLASSIFIER, "model(x)", "model(x.sin())")
    loop = edit(
        one,
        "model(x.sin())",
        "model(whole)",
        "    loss =",
        f"    x = x.sin(); own = x.chunk(2)[rank].clone()\n    {exchange}\n    loss =",
    )
    script = on_ranks(
        "".join(f"    {line}\n" for line in loop.splitlines()[2:] if "import" not in line) + "    return\n"
    )
    report = check(one, script, steps=1)
    assert_passes(report)
    assert max(group["largest_relative"] for group in report["groups"] if group["compared"]) < 1e-12
