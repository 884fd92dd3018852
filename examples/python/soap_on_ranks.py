"""SOAP on several ranks under Hugging Face's Trainer: it saves, and resumes to the same weights.

usage: torchrun --nproc-per-node=2 soap_on_ranks.py FOLDER
"""

import sys
from typing import Any

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

import kmuon.torch

FOLDER = sys.argv[1]


class Consolidate(TrainerCallback):  # type: ignore[misc]
    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if control.should_save:
            given["optimizer"].optimizer.consolidate_state_dict()

    on_epoch_end = on_evaluate = on_step_end


def trained(checkpoint: str | None) -> list[torch.Tensor]:
    arguments = TrainingArguments(
        FOLDER,
        max_steps=5,
        save_steps=3,
        per_device_train_batch_size=2,
        ddp_backend="gloo",
        use_cpu=True,
        disable_tqdm=True,
    )
    torch.manual_seed(0)
    data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(50, (32, 8))]
    sizes: dict[str, Any] = dict(vocab_size=50, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    groups = kmuon.torch.param_groups(model)
    optimizer = kmuon.torch.SOAP(groups, process_group=dist.group.WORLD)
    trainer = Trainer(model, arguments, train_dataset=data, optimizers=(optimizer, None))
    trainer.add_callback(Consolidate)
    trainer.train(resume_from_checkpoint=checkpoint)
    return list(model.parameters())


first = trained(None)
dist.barrier()
torch.testing.assert_close(trained(f"{FOLDER}/checkpoint-3"), first, rtol=0, atol=1e-7)
