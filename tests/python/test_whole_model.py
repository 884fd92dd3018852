"""One optimizer for all of a model's parameters, under PyTorch's tools for training."""

import copy
import os
import subprocess
import sys
import tempfile
import unittest

import lightning
import torch
import transformers
from test_groups import heard
from test_muon import parameters, saved, train
from torch import nn
from torch.optim import lr_scheduler

from kmuon.torch import SOAP, Muon, param_groups

REST = [(7,), (), (3, 4, 5)]
TOKENS = torch.arange(12)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(12, 8), nn.Linear(8, 16), nn.LayerNorm(16), nn.Linear(16, 12))


def small_gpt():
    tokens = dict(vocab_size=20, bos_token_id=0, eos_token_id=0)
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, **tokens)
    return transformers.GPT2LMHeadModel(config)


def loss_of(model):
    return nn.functional.cross_entropy(model(TOKENS), TOKENS.flip(0))


def fit(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def plainly_fitted(steps):
    model = network()
    return fit(model, Muon(param_groups(model), lr=0.02), steps)


def mixed(kind=Muon, dtype=torch.float32, adamw=None, **options):
    rest = {"params": parameters(REST, dtype), "use_muon": False, **(adamw or {})}
    return kind([{"params": parameters([(6, 9), (9, 6)], dtype)}, rest], lr=0.02, **options)


class OneOptimizer(unittest.TestCase):
    def test_a_group_without_muon_is_pytorchs_adamw(self):
        for options in ({}, {"lr": 0.1, "betas": (0.5, 0.9), "amsgrad": True}, {"maximize": True}):
            for kind in (Muon, SOAP):
                ours = kind([{"params": parameters(REST), "use_muon": False, **options}], lr=5)
                theirs = torch.optim.AdamW(parameters(REST), **options)
                torch.testing.assert_close(train(ours, range(4)), train(theirs, range(4)))
                mine, other = saved(ours), saved(theirs)
                torch.testing.assert_close(mine["state"], other["state"])
                ours.load_state_dict(other)
                theirs.load_state_dict(mine)
                torch.testing.assert_close(train(ours, [7]), train(theirs, [7]))

    def test_a_bad_gradient_in_either_group_skips_both(self):
        for kind in (Muon, SOAP):
            for bad in (0, 1):
                optimizer = mixed(kind)
                train(optimizer, [1, 2])
                optimizer.param_groups[bad]["params"][0].grad[0] = torch.inf
                with self.assertWarnsRegex(RuntimeWarning, "skipped"):
                    optimizer.step()
                self.assertTrue(torch.equal(train(optimizer, [3]), train(mixed(kind), [1, 2, 3])))

    def test_clipping_is_clip_grad_norm_over_all_groups(self):
        clipping, plain = mixed(clip=0.5, precision="fp32"), mixed(precision="fp32")
        params = [p for group in plain.param_groups for p in group["params"]]
        plain.register_step_pre_hook(lambda *_: nn.utils.clip_grad_norm_(params, 0.5) and None)
        train(clipping, [1, 2]), train(plain, [1, 2])
        torch.testing.assert_close(saved(clipping)["state"], saved(plain)["state"])
        self.assertGreater(clipping.last_step.gradient_norm, 10)
        with self.assertRaisesRegex(ValueError, "clip is -1"):
            mixed(clip=-1)

    def test_a_muon_key_in_an_adamw_group_gets_a_warning(self):
        with heard() as messages:
            train(mixed(adamw={"momentum": 0.5}), [1, 2])
        self.assertEqual(len(messages), 1)
        self.assertIn("'momentum' has no effect in a group with use_muon=False", messages[0])

    def test_a_state_dict_from_when_use_muon_had_no_effect_stays_muons(self):
        old = Muon(parameters())
        train(old, [1])
        state = saved(old)
        state["param_groups"][0]["use_muon"] = False
        new = Muon([{"params": copy.deepcopy(old.param_groups[0]["params"]), "use_muon": False}])
        new.load_state_dict(state)
        self.assertTrue(torch.equal(train(new, [2]), train(old, [2])))

    def test_a_loaded_state_dict_restores_a_default_too(self):
        for state in (Muon(parameters()).state_dict(), saved(Muon(parameters()))):
            optimizer = Muon(parameters(), normuon=True)
            optimizer.load_state_dict(state)
            self.assertFalse(optimizer.param_groups[0]["normuon"])


class Masters(unittest.TestCase):
    def test_a_master_keeps_a_decay_that_bf16_would_lose(self):
        for use_muon in (True, False):
            for master_weights, expected in [(True, 0.98046875), (False, 1)]:
                p = torch.ones(2, 2, dtype=torch.bfloat16, requires_grad=True)
                p.grad = torch.zeros_like(p)
                group = {"params": p, "use_muon": use_muon, "lr": 0.02, "weight_decay": 0.01}
                optimizer = Muon([group], master_weights=master_weights)
                for _ in range(20):  # five steps are still too few to change a weight
                    for _ in range(5):
                        optimizer.step()
                    optimizer.load_state_dict(saved(optimizer))
                self.assertEqual(p.tolist(), [[expected] * 2] * 2)

    def test_a_load_narrows_no_state(self):
        one, other = (mixed(dtype=torch.float16, master_weights=flag) for flag in (True, False))
        train(one, [1, 2])
        with heard() as messages:
            other.load_state_dict(saved(one))
        torch.testing.assert_close(saved(other)["state"], saved(one)["state"], rtol=0, atol=0)
        self.assertEqual(messages, [])

    def test_fp32_state_from_pytorch_stays_fp32_beside_a_new_master(self):
        theirs = torch.optim.AdamW(parameters(REST))
        train(theirs, [1])
        group = {"params": parameters(REST, torch.bfloat16), "use_muon": False}
        ours = Muon([group], master_weights=True)
        ours.load_state_dict(saved(theirs))
        torch.testing.assert_close(saved(ours)["state"], saved(theirs)["state"], rtol=0, atol=0)

    def test_weights_that_the_caller_has_changed_win_over_the_master(self):
        (p,) = parameters([(2, 2)], torch.bfloat16)
        optimizer = Muon([p], lr=0.01, master_weights=True)
        train(optimizer, [1])
        p.data.fill_(4)
        self.assertLess((train(optimizer, [2]) - 4).abs().max(), 0.1)


class Tools(unittest.TestCase):
    def test_every_stock_scheduler_drives_both_groups(self):
        def constant(optimizer):
            return lr_scheduler.ConstantLR(optimizer, 0.5, 2)

        makers = [
            constant,
            lambda o: lr_scheduler.LambdaLR(o, lambda i: 1 / (1 + i)),
            lambda o: lr_scheduler.MultiplicativeLR(o, lambda i: 0.5),
            lambda o: lr_scheduler.StepLR(o, 2),
            lambda o: lr_scheduler.MultiStepLR(o, [1, 3]),
            lambda o: lr_scheduler.LinearLR(o),
            lambda o: lr_scheduler.ExponentialLR(o, 0.5),
            lambda o: lr_scheduler.PolynomialLR(o, 4),
            lambda o: lr_scheduler.CosineAnnealingLR(o, 4),
            lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 2),
            lambda o: lr_scheduler.CyclicLR(o, 0.001, 0.1, 2),
            lambda o: lr_scheduler.OneCycleLR(o, 0.1, 9),
            lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=0),
            lambda o: lr_scheduler.SequentialLR(o, [constant(o), constant(o)], [3]),
            lambda o: lr_scheduler.ChainedScheduler([constant(o), constant(o)]),
            lambda o: torch.optim.swa_utils.SWALR(o, 0.05),
        ]

        def run(optimizers, make):
            schedulers = list(map(make, optimizers))
            params = [p for o in optimizers for group in o.param_groups for p in group["params"]]
            for seed in range(5):
                torch.manual_seed(seed)
                for p in params:
                    p.grad = torch.randn_like(p)
                for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
                    optimizer.step()
                    scheduler.step(*[1.0] * isinstance(scheduler, lr_scheduler.ReduceLROnPlateau))
            return params

        for make in makers:
            for kind in (Muon, SOAP):
                apart = (
                    kind(parameters([(6, 9), (9, 6)]), 0.02),
                    torch.optim.AdamW(parameters(REST)),
                )
                with heard() as messages:
                    torch.testing.assert_close(run([mixed(kind)], make), run(apart, make))
                self.assertEqual(messages, [])

    def test_a_grad_scaler_skips_an_overflow_and_unscales_the_rest(self):
        model, scaler = network(), torch.amp.GradScaler("cpu")
        optimizer = Muon(param_groups(model), lr=0.02)
        for factor in (1, torch.inf, 1):
            optimizer.zero_grad()
            scaler.scale(factor * loss_of(model)).backward()
            scaler.step(optimizer)
            scaler.update()
        self.assertTrue(torch.equal(fit(model, optimizer, 0), plainly_fitted(2)))

    def test_a_compiled_training_step(self):
        model = network()
        optimizer = Muon(param_groups(model), lr=0.02)

        @torch.compile(backend="aot_eager")
        def training_step():
            optimizer.zero_grad()
            loss_of(model).backward()
            optimizer.step()

        for _ in range(3):
            training_step()
        torch.testing.assert_close(fit(model, optimizer, 0), plainly_fitted(3))

    def test_hugging_faces_trainer_resumes_to_the_same_weights(self):
        ends = []
        with tempfile.TemporaryDirectory() as folder, heard():
            for checkpoint in (None, f"{folder}/checkpoint-2"):
                torch.manual_seed(0)
                model = small_gpt()
                transformers.Trainer(
                    model,
                    transformers.TrainingArguments(folder, max_steps=4, save_steps=2),
                    train_dataset=[{"input_ids": TOKENS, "labels": TOKENS}] * 32,
                    optimizers=(Muon(param_groups(model), lr=0.02), None),
                ).train(checkpoint)
                ends.append(fit(model, None, 0))
        torch.testing.assert_close(*ends)

    def test_lightning_trains_and_resumes(self):
        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = network()

            def training_step(self, batch):
                return loss_of(self.model)

            def configure_optimizers(self):
                return Muon(param_groups(self), lr=0.02)

        with tempfile.TemporaryDirectory() as folder, heard():
            quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
            path = None
            for epochs in (1, 2):
                module = Module()
                trainer = lightning.Trainer(max_epochs=epochs, default_root_dir=folder, **quiet)
                trainer.fit(module, torch.utils.data.DataLoader(range(2)), ckpt_path=path)
                path = trainer.checkpoint_callback.best_model_path
        self.assertTrue(torch.equal(fit(module.model, None, 0), plainly_fitted(4)))

    def test_one_pool_of_threads_serves_both_whichever_is_imported_first(self):
        script = """
import os, kmuon, torch
torch.set_num_threads(4)
x = torch.randn(8, 500, 500).exp()
threads = len(os.listdir("/proc/self/task"))
kmuon.orthogonalize(x)
print(len(os.listdir("/proc/self/task")) - threads)
"""
        environment = os.environ | {"OMP_NUM_THREADS": "4"}
        output = subprocess.check_output([sys.executable, "-c", script], env=environment)
        self.assertEqual(int(output), 0)
