"""Fine-tunes distilgpt2 with Hugging Face's Trainer, stops, and resumes to the same loss."""

import tempfile
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import kmuon.torch

MODEL, STEPS, LENGTH = "distilbert/distilgpt2", 6, 64

# The text is the start of Python's reference manual.
text = "\n".join(topics.values())[:20000]
tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
passages = torch.tensor(tokens).unfold(0, LENGTH, LENGTH)
data = [{"input_ids": passage, "labels": passage} for passage in passages]


def trainer_in(folder: str) -> Trainer:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    arguments = TrainingArguments(
        folder,
        max_steps=STEPS,
        save_steps=4,
        per_device_train_batch_size=2,
        max_grad_norm=0,  # the optimizer clips
        disable_tqdm=True,
    )
    groups = kmuon.torch.param_groups(model, adamw={"lr": 2e-4})
    optimizer = kmuon.torch.Muon(groups, lr=2e-4, adjust_lr_fn="match_rms_adamw", clip=1.0)
    datasets: dict[str, Any] = {"train_dataset": data[4:], "eval_dataset": data[:4]}
    return Trainer(model, arguments, optimizers=(optimizer, None), **datasets)


def held_out_loss(trainer: Trainer) -> float:
    return float(trainer.evaluate()["eval_loss"])


with tempfile.TemporaryDirectory() as folder:
    first = trainer_in(folder)
    before = held_out_loss(first)
    first.train()
    after = held_out_loss(first)

    second = trainer_in(folder)  # as if the first had stopped after its fourth step
    second.train(resume_from_checkpoint=f"{folder}/checkpoint-4")
    resumed = held_out_loss(second)

print(f"held-out loss {before:.4f}, then {after:.6f}, and {resumed:.6f} after resuming")
assert abs(resumed - after) < 1e-5 and after < before
