"""Writes two tiny decoders to tests/exchange/data with transformers, and what it computes with them."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

DATA = Path(__file__).parent / "data"
IGNORED = -100


def expected_of(folder: Path, rate: float) -> dict[str, torch.Tensor]:
    """Logits, four greedy tokens, and the losses of eight batches, of which each two make an update of AdamW."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    torch.manual_seed(1)
    ids = torch.randint(model.config.vocab_size, (8, 2, 9))
    tokens = ids[..., :-1].contiguous()
    labels = ids[..., 1:].masked_fill(torch.rand(tokens.shape) < 0.3, IGNORED)
    with torch.no_grad():
        logits, text = model(tokens[0]).logits, tokens[0]
        for _ in range(4):
            text = torch.cat([text, model(text).logits[:, -1:].argmax(-1)], 1)

    groups = [
        {"params": [each for each in model.parameters() if each.ndim > 1]},
        {"params": [each for each in model.parameters() if each.ndim < 2], "weight_decay": 0},
    ]
    adam = torch.optim.AdamW(groups, rate, weight_decay=0.1)
    losses = []
    for batch, counts in enumerate((labels != IGNORED).sum((1, 2)).view(-1, 2).repeat_interleave(2, 0)):
        loss = torch.nn.functional.cross_entropy(model(tokens[batch]).logits.transpose(1, 2), labels[batch])
        (loss * counts[batch % 2] / counts.sum()).backward()
        losses.append(loss.detach())
        if batch % 2 == 1:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            adam.step()
            adam.zero_grad()
    found = {"logits": logits, "generated": text[:, -4:].contiguous(), "losses": torch.stack(losses)}
    return {"tokens": tokens, "labels": labels, "rate": torch.tensor(rate, dtype=torch.float64), **found}


def main() -> None:
    shared = {"vocab_size": 19, "initializer_range": 0.3, "bos_token_id": 0, "eos_token_id": 0}
    configs = {
        "gpt2": GPT2Config(n_positions=16, n_embd=8, n_layer=2, n_head=2, **shared),
        "llama": LlamaConfig(
            hidden_size=16,
            intermediate_size=12,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            tie_word_embeddings=True,
            **shared,
        ),
    }
    for name, config in configs.items():
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config)
        model.save_pretrained(DATA / name, max_shard_size="8KB")
        (DATA / name / "generation_config.json").unlink()
        save_file(expected_of(DATA / name, 1e-3), DATA / f"{name}-expected.safetensors")


if __name__ == "__main__":
    main()
