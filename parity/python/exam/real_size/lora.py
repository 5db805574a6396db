"""Trains LoRA on a frozen Llama of a billion random weights in bf16, on 32 tokens."""

import sys
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig


class FrozenProduct(torch.autograd.Function):
    """Without bf16 instructions, PyTorch takes minutes for a backward pass whose weights are not laid out by rows."""

    @staticmethod
    def forward(context: Any, x: Any, weight: Any) -> Any:
        context.weight = weight
        return x @ weight.t()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return gradient @ context.weight.t().contiguous().t(), None


torch.manual_seed(0)
config = LlamaConfig(hidden_size=2048, intermediate_size=5632, num_hidden_layers=20, num_key_value_heads=4)
attention = "eager" if "--eager" in sys.argv else "sdpa"
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation=attention)
model = get_peft_model(model, LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
for layer in model.modules():
    if isinstance(layer, torch.nn.Linear) and not layer.weight.requires_grad:
        layer.forward = lambda x, weight=layer.weight: FrozenProduct.apply(x, weight)
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-4)
for _ in range(3):
    tokens = torch.randint(config.vocab_size, (1, 32))
    optimizer.zero_grad()
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
