"""kmuon.torch.SOAP, against SOAP written plainly in PyTorch."""

import pathlib
import runpy
import unittest

import torch
from test_muon import parameters, saved, train

from kmuon.torch import SOAP, Muon

PlainSoap = runpy.run_path(pathlib.Path(__file__).parents[2] / "bench/plain_soap.py")["PlainSoap"]
QUICK = {"lr": 0.1, "betas": (0.9, 0.99), "precondition_frequency": 3, "max_precond_dim": 150}


class Soap(unittest.TestCase):
    def follow(self, shape, dtype, adopt=False, kl=False):
        torch.manual_seed(0)
        p = torch.randn(shape, dtype=dtype, requires_grad=True)
        start = p.detach().to(torch.float64, copy=True)
        optimizer = SOAP([p], **QUICK, kl=kl)
        plain = PlainSoap(start.clone(), **QUICK, is_bounded=True, kl=kl)
        for step in range(8):
            p.grad = torch.randn_like(p)
            optimizer.step()
            plain.step(p.grad.double())
            if adopt and step == 0:  # any basis of the long side's null space is right
                for axis, key in enumerate(["left_basis.0", "right_basis.0"]):
                    plain.bases[axis] = optimizer.state[p][key].T.to(torch.float64, copy=True)
        return float((p.detach() - plain.weight).norm() / (plain.weight - start).norm())

    def test_it_follows_plain_pytorch(self):
        for shape in [(20, 20), (130, 130), (8, 200), (200, 8), (151, 160)]:
            self.assertLess(self.follow(shape, torch.float64), 1e-8, shape)
            self.assertLess(self.follow(shape, torch.float32), 0.05, shape)
        for shape in [(12, 30), (140, 50)]:
            self.assertLess(self.follow(shape, torch.float64, adopt=True), 1e-8, shape)
            self.assertLess(self.follow(shape, torch.float64, adopt=True, kl=True), 1e-8, shape)

    def test_soap_muon_steps_by_the_polar_factor_of_soaps_step(self):
        plain, ours = parameters([(6, 9)], torch.float64), parameters([(6, 9)], torch.float64)
        start, options = ours[0].detach().clone(), QUICK | {"weight_decay": 0}
        train(SOAP(plain, **options), [1, 2])
        exact = {"schedule": [(1.5, -0.5, 0)] * 30, "precision": "fp64"}
        train(SOAP(ours, **options, orthogonalize=True, **exact), [1, 2])
        u, _, vt = torch.linalg.svd(plain[0].detach() - start, full_matrices=False)
        torch.testing.assert_close(ours[0].detach() - start, 0.1 * 3 * u @ vt)

    def test_a_vector_gets_adamw_one_step_late(self):
        ours, theirs = parameters([(7,), ()]), parameters([(7,), ()])
        adamw = torch.optim.AdamW(theirs, lr=0.1, betas=(0.9, 0.99))
        torch.testing.assert_close(
            train(SOAP(ours, **QUICK), [1, 2, 3, 4]), train(adamw, [2, 3, 4]), rtol=1e-5, atol=1e-6
        )

    def test_a_state_dict_resumes_to_the_same_bits(self):
        shapes = [(12, 30), (4, 3, 3, 3), (5,)]
        for dtype in (torch.float32, torch.bfloat16, torch.float64, torch.complex64):
            first, second = parameters(shapes, dtype), parameters(shapes, dtype)
            newer = dict.fromkeys(["kl", "orthogonalize"], dtype.itemsize != 4)
            one, other = SOAP(first, **QUICK, **newer), SOAP(second, kl=newer["kl"])
            for seed in range(7):
                if seed == 3:
                    other.load_state_dict(saved(one))
                    for p, q in zip(first, second, strict=True):
                        q.data.copy_(p)
                for p, q in zip(first, second, strict=True):
                    p.grad = q.grad = torch.randn_like(p)
                for optimizer in (one, other):
                    optimizer.step()
            for p, q in zip(first, second, strict=True):
                self.assertTrue(torch.equal(p, q) and p.abs().min() > 0, dtype)

    def test_a_setting_that_an_older_state_dict_lacks_takes_its_default(self):
        for kind, key in [(SOAP, "kl"), (SOAP, "orthogonalize"), (Muon, "hyperball")]:
            older = kind(parameters([(6, 9)]))
            train(older, [1, 2])
            state, weights = saved(older), older.param_groups[0]["params"]
            del state["param_groups"][0][key]
            newer = kind([p.detach().clone() for p in weights], **{key: True})
            newer.load_state_dict(state)
            self.assertIs(newer.param_groups[0][key], False)
            self.assertTrue(torch.equal(train(newer, [3]), train(older, [3])))

    def test_a_key_of_the_other_optimizer_gets_a_warning(self):
        for kind, key in [(SOAP, "hyperball"), (Muon, "kl")]:
            with self.assertWarnsRegex(Warning, f"'{key}' has no effect"):
                kind([{"params": parameters([(6, 9)]), key: True}])

    def test_a_first_gradient_of_zeros_changes_nothing(self):
        shapes = [(6, 9), (5,)]
        optimizer = SOAP(parameters(shapes), **QUICK)
        for p in optimizer.param_groups[0]["params"]:
            p.grad = torch.zeros_like(p)
        for _ in range(2):
            optimizer.step()
        self.assertEqual([float(state["step"]) for state in optimizer.state.values()], [0, 0])
        expected = train(SOAP(parameters(shapes), **QUICK), range(5))
        self.assertTrue(torch.equal(train(optimizer, range(5)), expected))

    def test_a_bad_gradient_skips_the_whole_step(self):
        optimizer = SOAP(parameters([(6, 9)]), **QUICK)
        expected = train(SOAP(parameters([(6, 9)]), **QUICK), [1, 2, 3])
        train(optimizer, [1, 2])
        optimizer.param_groups[0]["params"][0].grad[0, 0] = float("nan")
        with self.assertWarns(RuntimeWarning):
            optimizer.step()
        self.assertTrue(torch.equal(train(optimizer, [3]), expected))

    def test_bad_settings_are_named(self):
        for options, cause in [
            ({"betas": (0.9,)}, "expected two"),
            ({"betas": (0.9, 1)}, "beta2"),
            ({"precondition_frequency": 0}, "precondition_frequency"),
        ]:
            with self.assertRaisesRegex(ValueError, cause):
                SOAP(parameters(), **options)
        optimizer = SOAP(parameters([(6, 9)]))
        train(optimizer, [1])
        optimizer.param_groups[0]["max_precond_dim"] = 7
        with self.assertRaisesRegex(ValueError, "max_precond_dim"):
            optimizer.step()
