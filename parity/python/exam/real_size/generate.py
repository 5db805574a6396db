"""Has SmolLM2-135M generate 32 tokens, with or without its cache of keys and values."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cache", action="store_true")
parser.add_argument("--slip-from", type=int, default=32, help="the token from which cached positions are one too high")
options = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
tokens = AutoTokenizer.from_pretrained(NAME)("One, two, three, four, five,", return_tensors="pt").input_ids
past = None
with torch.no_grad():
    for step in range(32):
        if past is None:
            result = model(tokens, use_cache=options.cache)
        else:
            positions = torch.tensor([[tokens.shape[1] - (step < options.slip_from)]])
            result = model(tokens[:, -1:], position_ids=positions, past_key_values=past)
        past = result.past_key_values if options.cache else None
        tokens = torch.cat([tokens, result.logits[:, -1].argmax(-1, keepdim=True)], 1)
print(tokens.tolist())
