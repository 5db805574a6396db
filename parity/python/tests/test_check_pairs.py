"""Pairs of PyTorch scripts that people compare. A fault's line ends in `# cause`."""

import pytest

from checking import CLASSIFIER, assert_cause, assert_passes, confirmed, edit, report_of

LOSS = "loss = F.cross_entropy(model(x), y)"
BACKWARD = "    loss.backward()\n"
STEP = "    optimizer.step()\n"
OPTIMIZER = "optimizer = torch.optim.Adam(model.parameters(), lr=0.01)"
DATA = "data = [(torch.randn(8, 6), torch.randint(3, (8,))) for _ in range(4)]"

WITH_NORM = edit(CLASSIFIER, "nn.LayerNorm(16)", "nn.BatchNorm1d(16)")
WITH_DROPOUT = edit(CLASSIFIER, "nn.ReLU()", "nn.Dropout(0.3)")
IN_BF16 = edit(CLASSIFIER, LOSS, f"with torch.autocast('cpu', torch.bfloat16):\n        {LOSS}\n    print(loss.item())")
CLIPPED = edit(CLASSIFIER, STEP, "    nn.utils.clip_grad_norm_(model.parameters(), 0.1)\n" + STEP)
SCHEDULED = edit(
    CLASSIFIER,
    DATA,
    "schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)\n" + DATA,
    STEP,
    STEP + "    schedule.step()\n",
)
SCALED = edit(
    CLIPPED,
    *(DATA, "scaler = torch.amp.GradScaler('cpu', init_scale=256)\n" + DATA),
    *(BACKWARD, "    scaler.scale(loss).backward()\n    scaler.unscale_(optimizer)\n"),
    *(STEP, "    scaler.step(optimizer)\n    scaler.update()\n"),
)
IN_PARTS = edit(
    CLASSIFIER,
    f"    {LOSS}\n{BACKWARD}",
    "    for part_x, part_y in zip(x.chunk(4), y.chunk(4)):\n"
    "        loss = F.cross_entropy(model(part_x), part_y) / 4\n        loss.backward()\n",
)
LOADED = edit(
    CLASSIFIER,
    DATA,
    """\
class Points(torch.utils.data.Dataset):
    def __len__(self):
        return 32
    def __getitem__(self, index):
        x = np.sin(np.arange(6) * index).astype("float32")
        return x / 2, index % 3
data = torch.utils.data.DataLoader(Points(), batch_size=8, shuffle=True, num_workers=1)""",
)
RESUMED = edit(
    CLASSIFIER,
    STEP,
    STEP
    + f"""\
    if step == 2:
        torch.save([model.state_dict(), optimizer.state_dict()], "saved.pt")
        weights, moments = torch.load("saved.pt")
        model = copy.deepcopy(model)
        model.load_state_dict(weights)
        {OPTIMIZER}  # cause
        optimizer.load_state_dict(moments)
""",
)
AVERAGED = edit(
    CLASSIFIER,
    *(DATA, "average = copy.deepcopy(model).requires_grad_(False)\n" + DATA),
    *(
        STEP,
        STEP
        + "    for old, new in zip(average.parameters(), model.parameters()):\n        old.lerp_(new.detach(), 0.1)\n",
    ),
)
BY_HAND = edit(
    CLASSIFIER,
    *(OPTIMIZER + "\n", "", "optimizer.zero_grad()", "model.zero_grad()"),
    *(STEP, "    for weight in model.parameters():\n        weight.data = weight.data - 0.01 * weight.grad\n"),
)
WITH_SGD = edit(CLASSIFIER, "optim.Adam", "optim.SGD")
TWO_OPTIMIZERS = edit(
    CLASSIFIER,
    *(
        OPTIMIZER,
        "optimizer = torch.optim.Adam(model[:2].parameters(), lr=0.01)\n"
        "head = torch.optim.Adam(model[2:].parameters(), lr=0.01)",
    ),
    *("optimizer.zero_grad()", "model.zero_grad()", STEP, STEP + "    head.step()\n"),
)

FUSED = "h = F.scaled_dot_product_attention(q, q, q, is_causal=True)"
ATTENDING = edit(CLASSIFIER, LOSS, f"q = model(x)[None, None]\n    {FUSED}\n    loss = F.cross_entropy(h[0, 0], y)")
BY_SCORES = """scores = q @ q.mT / 3**0.5
    scores = scores.masked_fill(torch.ones(8, 8).triu(1) > 0, -torch.inf)
    h = scores.softmax(-1) @ q"""

IN_A_DICTIONARY = edit(
    CLASSIFIER,
    *(DATA, "kept = copy.deepcopy(model.state_dict())\n" + DATA),
    *(
        STEP,
        STEP
        + "    for name, weight in model.state_dict().items():\n        kept[name] = 0.9 * kept[name] + 0.1 * weight\n",
    ),
)
CLIP = "    nn.utils.clip_grad_norm_(model.parameters(), 0.1)\n"

BY_HAND_WITH_MOMENTUM = edit(
    CLASSIFIER,
    *(
        "optimizer = torch.optim.Adam(model.parameters(), lr=0.01)",
        "speeds = [0 * each.data for each in model.parameters()]",
    ),
    *("    optimizer.zero_grad()\n", ""),
    STEP,
    "    for weight, speed in zip(model.parameters(), speeds):\n"
    "        weight.data -= speed.mul_(0.9).add_(weight.grad) / 9\n"
    "        weight.grad.zero_()  # cause\n",
)
SCALED_BY_HAND = edit(
    CLASSIFIER, BACKWARD, "    (64 * loss).backward()\n    [each.grad.div_(64) for each in model.parameters()]\n"
)

CORRECT = {
    "clipped by hand": (edit(WITH_SGD, BACKWARD, BACKWARD + CLIP), edit(BY_HAND, BACKWARD, BACKWARD + CLIP)),
    "attention by hand": (ATTENDING, edit(ATTENDING, FUSED, BY_SCORES)),
    "foreach": (CLASSIFIER, edit(CLASSIFIER, "lr=0.01", "lr=0.01, foreach=True")),
    "fused": (CLASSIFIER, edit(CLASSIFIER, "lr=0.01", "lr=0.01, fused=True")),
    "scaler": (CLIPPED, SCALED),
    "scaled by hand": (CLASSIFIER, SCALED_BY_HAND),
    "fused scaler": (
        CLASSIFIER,
        edit(SCALED, "lr=0.01", "lr=0.01, fused=True", "    scaler.unscale_(optimizer)\n", "", "0.1)", "1e30)"),
    ),
    "parts": (CLASSIFIER, IN_PARTS),
    "resumed": (CLASSIFIER, RESUMED),
    "by hand": (WITH_SGD, BY_HAND),
    "two optimizers": (CLASSIFIER, TWO_OPTIMIZERS),
    "weights in bf16": (WITH_SGD, edit(WITH_SGD, "16, 3))", "16, 3)).bfloat16()", "model(x)", "model(x.bfloat16())")),
    "bias ahead of a norm": (WITH_NORM, edit(WITH_NORM, "model(x)", "model(x.flip(0)).flip(0)")),
    "workers": (LOADED, edit(LOADED, "num_workers=1", "num_workers=0")),
    "data rounded otherwise": (edit(LOADED, "x / 2", "x / 3"), edit(LOADED, "x / 2", "x * np.float32(1 / 3)")),
    "number through Python": (
        edit(CLASSIFIER, "loss.backward()", "(loss / loss.item()).backward()"),
        edit(IN_BF16, "loss.backward()", "(loss / loss.item()).backward()"),
    ),
    "reentrant checkpoint": (
        WITH_DROPOUT,
        edit(WITH_DROPOUT, "model(x)", "torch.utils.checkpoint.checkpoint(model[1:], model[0](x), use_reentrant=True)"),
    ),
    "unseeded": (
        edit(CLASSIFIER, "torch.manual_seed(0)", "", "model(x)", "model(x * np.random.default_rng().random())"),
    )
    * 2,
    "closure": (
        CLASSIFIER,
        edit(
            CLASSIFIER,
            f"    {LOSS}\n{BACKWARD}{STEP}",
            "    optimizer.step(lambda: F.cross_entropy(model(x), y).backward())\n",
        ),
    ),
}

FAULTY = {
    "a sum that clipping hides": (
        CLIPPED,
        edit(CLIPPED, "model(x), y)", "model(x), y, reduction='sum')  # cause"),
        1,
        "attribute",
    ),
    "beside a scale": (
        CLASSIFIER,
        edit(
            SCALED_BY_HAND,
            "LayerNorm(16), nn.ReLU(), nn.Linear(16, 3))",
            "LayerNorm(16, 0.1), nn.ReLU(), nn.Linear(16, 3))  # cause",
        ),
        1,
        "attribute",
    ),
    "no bias, which shifts later draws": (
        CLASSIFIER,
        edit(CLASSIFIER, "16, 3))", "16, 3, bias=False))  # cause"),
        1,
        "attribute",
    ),
    "piled up and clipped": (
        edit(CLIPPED, "zero_grad()", "zero_grad()  # cause"),
        edit(CLIPPED, "    optimizer.zero_grad()\n", ""),
        2,
        "gradient",
    ),
    "piled up by hand": (
        BY_HAND_WITH_MOMENTUM,
        edit(BY_HAND_WITH_MOMENTUM, "        weight.grad.zero_()  # cause\n", ""),
        2,
        "gradient",
    ),
    "average in a dictionary": (
        IN_A_DICTIONARY,
        edit(IN_A_DICTIONARY, "0.1 * weight", "0.2 * weight  # cause"),
        2,
        "constant",
    ),
    "mask of attention by hand": (
        ATTENDING,
        edit(ATTENDING, FUSED, BY_SCORES, "(1) > 0, -torch.inf)", "(2) > 0, -torch.inf)  # cause"),
        1,
        "structure",
    ),
    "masks drawn again": (
        WITH_DROPOUT,
        edit(
            WITH_DROPOUT,
            LOSS,
            "h = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False, preserve_rng_state=False)  # cause\n"
            "    loss = F.cross_entropy(h, y)",
        ),
        1,
        "random",
    ),
    "parts of other examples": (
        CLASSIFIER,
        edit(IN_PARTS, "x.chunk(4), y.chunk(4)):", "x[:2].repeat(4, 1).chunk(4), y.chunk(4)):  # cause"),
        1,
        "data",
    ),
    "validation while training": (
        WITH_NORM,
        WITH_NORM + "    with torch.no_grad():\n        model(x + 1)  # cause\n",
        2,
        "state-write",
    ),
    # Undoing the line that uses the hooked value is enough to mend these two.
    "gradient 0.1% too large": (
        CLASSIFIER,
        edit(
            CLASSIFIER,
            LOSS,
            "h = model(x)\n    h.register_hook(lambda g: g * 1.001)\n    loss = F.cross_entropy(h, y)  # cause",
        ),
        1,
        "gradient",
    ),
    "gradient 1% too large in bf16": (
        IN_BF16,
        edit(
            IN_BF16,
            LOSS,
            "h = model(x)\n        h.register_hook(lambda g: g * 1.01)\n        loss = F.cross_entropy(h, y)  # cause",
        ),
        1,
        "gradient",
    ),
    "no zero_grad": (
        edit(CLASSIFIER, "zero_grad()", "zero_grad()  # cause"),
        edit(CLASSIFIER, "    optimizer.zero_grad()\n", ""),
        2,
        "gradient",
    ),
    "frozen": (
        CLASSIFIER,
        edit(CLASSIFIER, OPTIMIZER, "model[0].weight.requires_grad = False  # cause\n" + OPTIMIZER),
        1,
        "state-write",
    ),
    "left out of the optimizer": (
        CLASSIFIER,
        edit(CLASSIFIER, "model.parameters(), lr=0.01)", "model[1:].parameters(), lr=0.01)  # cause"),
        1,
        "state-write",
    ),
    "clipped too late": (
        edit(CLIPPED, "0.1)\n", "0.1)  # cause\n"),
        edit(CLASSIFIER, STEP, STEP + "    nn.utils.clip_grad_norm_(model.parameters(), 0.1)  # cause\n"),
        1,
        "constant",
    ),
    "clipped while scaled": (
        edit(SCALED, "unscale_(optimizer)", "unscale_(optimizer)  # cause"),
        edit(SCALED, "    scaler.unscale_(optimizer)\n", ""),
        1,
        "constant",
    ),
    "schedule stepped first": (
        edit(SCHEDULED, "schedule.step()", "schedule.step()  # cause"),
        edit(
            SCHEDULED, STEP + "    schedule.step()\n", "    schedule.step()  # cause\n    optimizer.step()  # cause\n"
        ),
        1,
        "attribute",
    ),
    "schedule never stepped": (
        edit(SCHEDULED, "schedule.step()", "schedule.step()  # cause"),
        edit(SCHEDULED, "    schedule.step()\n", ""),
        2,
        "attribute",
    ),
    "rate set by hand": (
        CLASSIFIER,
        edit(CLASSIFIER, STEP, "    if step == 3:\n        optimizer.param_groups[0]['lr'] = 0.1  # cause\n" + STEP),
        3,
        "attribute",
    ),
    "moments lost": (CLASSIFIER, edit(RESUMED, "        optimizer.load_state_dict(moments)\n", ""), 3, "initial-state"),
    "other seed": (CLASSIFIER, edit(CLASSIFIER, "manual_seed(0)", "manual_seed(1)  # cause"), 1, "initial-state"),
    "further draw": (WITH_DROPOUT, edit(WITH_DROPOUT, STEP, STEP + "    torch.rand(3)  # cause\n"), 2, "random"),
    "setting changed later": (
        WITH_DROPOUT,
        edit(WITH_DROPOUT, DATA, "model[2].p = 0.1  # cause\n" + DATA),
        1,
        "attribute",
    ),
    "data in a worker": (LOADED, edit(LOADED, "x / 2, index % 3", "x / 4, index % 3  # cause"), 1, "data"),
    "not shuffled": (LOADED, edit(LOADED, "shuffle=True, num_workers=1)", "num_workers=1)  # cause"), 1, "data"),
    "written through NumPy": (
        CLASSIFIER,
        edit(CLASSIFIER, "    optimizer.zero_grad()\n", "    optimizer.zero_grad()\n    x.numpy()[0] = 0  # cause\n"),
        1,
        "data",
    ),
    "parts not divided": (CLASSIFIER, edit(IN_PARTS, " / 4\n", "  # cause\n"), 1, "gradient"),
    "parts cleared": (
        CLASSIFIER,
        edit(IN_PARTS, "        loss.backward()", "        optimizer.zero_grad()  # cause\n        loss.backward()"),
        1,
        "gradient",
    ),
    "batch norm in parts": (
        WITH_NORM,
        edit(IN_PARTS, "nn.LayerNorm", "nn.BatchNorm1d", "16, 3))\n", "16, 3))  # cause\n"),
        1,
        "structure",
    ),
    "epsilon in parts": (
        CLASSIFIER,
        edit(IN_PARTS, "(16), nn.ReLU(), nn.Linear(16, 3))", "(16, 1e-3), nn.ReLU(), nn.Linear(16, 3))  # cause"),
        1,
        "attribute",
    ),
    "weight average": (AVERAGED, edit(AVERAGED, "0.1)\n", "0.2)  # cause\n"), 2, "attribute"),
    "second optimizer": (
        TWO_OPTIMIZERS,
        edit(TWO_OPTIMIZERS, "model[2:].parameters(), lr=0.01)", "model[2:].parameters(), lr=0.02)  # cause"),
        1,
        "attribute",
    ),
    "loss through Python": (
        edit(CLASSIFIER, BACKWARD, "    loss = loss + model[0].weight.norm()  # cause\n" + BACKWARD),
        edit(CLASSIFIER, BACKWARD, "    loss = loss + model[0].weight.norm().item()  # cause\n" + BACKWARD),
        1,
        "gradient",
    ),
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_pair_passes(check, name):
    assert_passes(check(*CORRECT[name]))


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_confirmed_at_its_line(check, tmp_path, name):
    left, right, step, kind = FAULTY[name]
    assert_cause(tmp_path, check(left, right), step, kind)


def test_two_faults_beside_a_rewriting_are_two_causes(check):
    right = edit(
        CLASSIFIER,
        "LayerNorm(16)",
        "LayerNorm(16, 0.01)",
        "lr=0.01",
        "lr=0.02",
        "F.cross_entropy(model(x)",
        "F.nll_loss(model(x).log_softmax(1)",
    )
    report = check(CLASSIFIER, right)
    assert [(cause["source"], cause["subject"]) for cause in confirmed(report)] == [
        ("right.py:7", "eps"),
        ("right.py:8", "lr"),
    ]
    assert report["explained"]


def test_a_script_has_the_same_bits_as_its_copy(check):
    assert check(WITH_DROPOUT, WITH_DROPOUT)["verdict"] == "identical"


def test_skip_lines_a_resumed_run_up_with_the_unbroken_one(check):
    unbroken = (
        CLASSIFIER + "    if step == 2:\n        torch.save([model.state_dict(), optimizer.state_dict()], 'saved.pt')\n"
    )
    loading = "weights, moments = torch.load('saved.pt')\n"
    loading += "model.load_state_dict(weights)\noptimizer.load_state_dict(moments)\n"
    resumed = edit(CLASSIFIER, "for step, (x, y) in enumerate(data, 1)", loading + "for x, y in data[2:]")
    report = check(unbroken, resumed, flags=["--skip", "2,0"])
    assert (report["verdict"], report["steps"]) == ("identical", 2)
    report = check(unbroken, edit(resumed, "optimizer.load_state_dict(moments)\n", ""), flags=["--skip", "2,0"])
    assert [(cause["kind"], cause["right_source"]) for cause in confirmed(report)] == [("initial-state", "right.py:8")]


RANKS = edit(
    CLASSIFIER,
    *(DATA, "torch.distributed.init_process_group('gloo')\nrank = torch.distributed.get_rank()\n" + DATA),
    *("model(x), y", "model(x.chunk(2)[rank]), y.chunk(2)[rank]"),
    *(
        STEP,
        "    for weight in model.parameters():\n        torch.distributed.all_reduce(weight.grad)  # cause\n" + STEP,
    ),
)


def test_ranks_that_sum_their_gradients_are_told_from_one_process(tmp_path):
    (tmp_path / "one.py").write_text(CLASSIFIER)
    (tmp_path / "ranks.py").write_text(RANKS)
    cause = assert_cause(tmp_path, report_of(tmp_path, "one.py", "torchrun --nproc-per-node 2 ranks.py"), 1, "gradient")
    assert (cause["left"], cause["right"]) == ("0.5, 0.5", "1, 1")
