"""A small Llama, and a script for each way to spread it over ranks."""

from checking import edit

LLAMA = """\
import torch
import torch.nn.functional as F
from torch import nn

WORDS, WIDTH, HEAD = 23, 16, 4


def rotate(x):
    angles = torch.arange(x.shape[2])[:, None] * 100.0 ** -torch.linspace(0, 1, HEAD // 2)
    a, b = x.float().chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1).to(x.dtype)


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        return self.weight * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Norm(), Norm()
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(WIDTH, 24, bias=False) for _ in range(2))
        self.down = nn.Linear(24, WIDTH, bias=False)

    def forward(self, x):
        h = self.first(x)
        q, k, v = (each(h).unflatten(-1, (-1, HEAD)).transpose(1, 2) for each in (self.q, self.k, self.v))
        mixed = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        h = self.second(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


def llama():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), Block(), Block(), Norm(), nn.Linear(WIDTH, WORDS, bias=False))


def batches():
    tokens = torch.randint(WORDS, (4, 4, 7), generator=torch.Generator().manual_seed(1))
    return [(each[:, :-1], each[:, 1:]) for each in tokens]


def loss_of(logits, y):
    return F.cross_entropy(logits.flatten(0, 1).float(), y.flatten())
"""

ONE = """\
import torch
from llama import *


def train(rank, ranks):
    model = llama()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for x, y in batches():
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()


train(0, 1)
"""

MADE, OPTIMIZER = "    model = llama()\n", "torch.optim.AdamW(model.parameters(), lr=0.01)"
FORWARD, BACKWARD = "        loss = loss_of(model(x), y)\n", "        loss.backward()\n"
CLIP, STEP = "        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)\n", "        optimizer.step()\n"
SPLIT = "        x, y = x.chunk(2)[rank], y.chunk(2)[rank]\n"


def on_ranks(setup, *changes, ranks=2):
    """The ranks are forked, which spares each the import of PyTorch."""
    imports = """\
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision, MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import *
from torch.distributed.tensor.parallel import *
from llama import *
"""
    join = '    dist.init_process_group("gloo", init_method="tcp://127.0.0.1:29500", rank=rank, world_size=ranks)\n'
    start = f'torch.multiprocessing.start_processes(train, ({ranks},), {ranks}, start_method="fork")\n'
    return edit(ONE, "from llama import *\n", imports, MADE, join + MADE + setup, "train(0, 1)\n", start, *changes)


MESH = '    mesh = init_device_mesh("cpu", (2,))\n'
SHARD = "    for part in (model[1], model[2], model):\n        fully_shard(part, mesh=mesh)\n"
CUT = """\
    plan = {name: ColwiseParallel() for name in ("q", "k", "v", "gate", "up")}
    plan |= {"o": RowwiseParallel(), "down": RowwiseParallel()}
    for block in model[1:3]:
        parallelize_module(block, mesh, plan)
"""
# PyTorch's own clipping takes no gradients from several meshes.
CLIP_PARTS = """\
        gradients = [each.grad for each in model.parameters()]
        norms = [each.norm().full_tensor() if isinstance(each, DTensor) else each.norm() for each in gradients]
        factor = (0.25 / (torch.stack(norms).norm() + 1e-6)).clamp(max=1)
        for each in gradients:
            (each.to_local() if isinstance(each, DTensor) else each).mul_(factor)
"""
CLIP_STAGES = """\
        squares = sum(each.grad.square().sum() for each in model.parameters())
        dist.all_reduce(squares)
        torch.nn.utils.clip_grads_with_norm_(model.parameters(), 0.25, squares.sqrt())
"""
WRAP = """\
    model = FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({Block}), device_id=torch.device("cpu"))
"""
STAGE = """\
    model = nn.Sequential(*(model[:2], model[2:])[rank])
    schedule = Schedule1F1B(PipelineStage(model, rank, 2, torch.device("cpu")), 2, loss_of)
"""
BY_HAND = """\
        for each in model.parameters():
            dist.all_reduce(each.grad, dist.ReduceOp.AVG)
"""

WAYS = {
    "fsdp1": on_ranks(WRAP, FORWARD, SPLIT + FORWARD, CLIP, "        model.clip_grad_norm_(0.25)\n"),
    "fsdp2": on_ranks(MESH + SHARD, FORWARD, SPLIT + FORWARD),
    "tensor": on_ranks(MESH + CUT, CLIP, CLIP_PARTS),
    "zero": on_ranks(
        "    model = nn.parallel.DistributedDataParallel(model)\n",
        *(FORWARD, SPLIT + FORWARD),
        *(OPTIMIZER, "ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=0.01)"),
    ),
    "pipeline": on_ranks(
        STAGE, FORWARD + BACKWARD, "        schedule.step(target=y) if rank else schedule.step(x)\n", CLIP, CLIP_STAGES
    ),
    "mesh": on_ranks(
        '    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))\n'
        + edit(CUT, "mesh", 'mesh["tensor"]')
        + edit(SHARD, "=mesh", '=mesh["data"]'),
        *(FORWARD, edit(SPLIT, "[rank]", "[rank // 2]") + FORWARD, CLIP, CLIP_PARTS),
        ranks=4,
    ),
    "by hand": on_ranks("", FORWARD, SPLIT + FORWARD, CLIP, BY_HAND + CLIP),
}
WAYS["fsdp1 with its weights"] = edit(WAYS["fsdp1"], "device_id", "use_orig_params=True, device_id")
WAYS["hybrid"] = on_ranks(
    '    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards"))\n' + SHARD,
    *(FORWARD, edit(SPLIT, "chunk(2)", "chunk(4)") + FORWARD),
    ranks=4,
)

WAYS["stages of a model that each rank builds"] = edit(
    WAYS["pipeline"],
    "    model = nn.Sequential(*(model[:2], model[2:])",
    "    whole = model\n    model = nn.Sequential(*(model[:2], model[2:])",
)

POLICY = "fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32), "
AUTOCAST = '        with torch.autocast("cpu", torch.bfloat16):\n    '
IN_BF16 = {
    "fsdp1": edit(
        WAYS["fsdp1"], "device_id", "mixed_precision=MixedPrecision(torch.bfloat16, torch.bfloat16), device_id"
    ),
    **{name: edit(WAYS[name], "fully_shard(part, ", POLICY) for name in ("fsdp2", "mesh")},
    **{name: edit(WAYS[name], FORWARD, AUTOCAST + FORWARD) for name in ("tensor", "zero")},
    "pipeline": edit(WAYS["pipeline"], "        schedule.step", AUTOCAST + "        schedule.step"),
}


def cause(lines):
    return lines[:-1] + "  # cause\n"


ROW_BY_HAND = """\

    class Rows(nn.Module):
        def __init__(self, whole):
            super().__init__()
            self.weight = nn.Parameter(whole.weight.detach().chunk(2, 1)[rank].clone())

        def forward(self, x):
            return F.linear(x.chunk(2, -1)[rank], self.weight)  # cause

    model[4] = Rows(model[4])
"""
FOR_EACH = "        for each in model.parameters():\n"
LAST = "        if rank == ranks - 1:\n"

# Each with the subject of its cause.
FAULTS = {
    "the norm of a flat shard": (
        edit(WAYS["fsdp1"], "        model.clip_grad_norm_(0.25)\n", cause(CLIP)),
        "gradient norm",
    ),
    "the norm of a stage": (edit(WAYS["pipeline"], CLIP_STAGES, cause(CLIP)), "gradient norm"),
    "the norm of local parts": (
        edit(WAYS["mesh"], "norm().full_tensor()", "to_local().norm()", ".clamp(max=1)", ".clamp(max=1)  # cause"),
        "gradient norm",
    ),
    "shards reduced again": (
        edit(WAYS["fsdp2"], CLIP, FOR_EACH + cause("            dist.all_reduce(each.grad.to_local()[:4])\n") + CLIP),
        "reduction",
    ),
    "a norm reduced twice": (
        edit(WAYS["pipeline"], "(squares)\n", "(squares)\n" + cause("        dist.all_reduce(squares)\n")),
        "reduction",
    ),
    "a sum for a mean": (
        edit(
            WAYS["fsdp2"],
            SHARD,
            SHARD
            + "        part.set_force_sum_reduction_for_comms(True)\n"
            + cause("        part.set_gradient_divide_factor(1)\n"),
        ),
        "reduction",
    ),
    "a mean for a sum": (
        edit(WAYS["pipeline"], "reduce(squares)", "reduce(squares, dist.ReduceOp.AVG)  # cause"),
        "reduction",
    ),
    "partial products": (on_ranks(ROW_BY_HAND), "reduction"),
    "a weight left out of the reduction": (
        edit(WAYS["fsdp2"], "mesh=mesh)", "mesh=mesh, ignored_params={model[4].weight})", CLIP, CLIP_PARTS),
        "replicated weight",
    ),
    "a loss that is divided twice": (
        edit(WAYS["fsdp2"], BACKWARD, cause("        loss = loss / ranks\n") + BACKWARD, CLIP, ""),
        "ops",
    ),
    "the last rank's rate": (
        edit(WAYS["fsdp2"], "lr=0.01)", "lr=0.01 if rank < ranks - 1 else 0.011)  # cause"),
        "lr",
    ),
    "the last rank's gradient": (
        edit(WAYS["zero"], STEP, LAST + "    " + FOR_EACH + cause("                each.grad.mul_(0.5)\n") + STEP),
        "ops",
    ),
    "the last rank's replica": (
        edit(WAYS["by hand"], STEP, LAST + cause("            model[4].weight.grad.add_(0.001)\n") + STEP),
        "ops",
    ),
}
