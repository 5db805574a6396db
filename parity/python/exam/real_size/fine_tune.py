"""Fine-tunes the pretrained distilgpt2 with Hugging Face's Trainer, on 4 x 128 tokens for three steps."""

import argparse
import tempfile

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--attention", default="sdpa")
parser.add_argument("--epsilon", type=float, default=1e-5)
options = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(
    "distilbert/distilgpt2", attn_implementation=options.attention, layer_norm_epsilon=options.epsilon
)
tokens = torch.randint(model.config.vocab_size, (12, 128), generator=torch.Generator().manual_seed(0))
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=4, max_steps=3, save_strategy="no", report_to=[], use_cpu=True
    )
    Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in tokens]).train()
