"""What users put into parameter groups, and what they hear back."""

import contextlib
import enum
import pickle
import unittest
import warnings

import numpy as np
import torch
from omegaconf import OmegaConf
from test_muon import parameters, saved, train

import kmuon
from kmuon.torch import Muon


@contextlib.contextmanager
def heard():
    """Under Python's default filter, which shows equal warnings once."""
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        yield messages
    messages += [str(warning.message) for warning in caught]


class Groups(unittest.TestCase):
    def test_any_sequence_serves_and_a_state_dict_is_plain(self):
        class Fold(str, enum.Enum):
            STACK = "stack"

        for given in (
            {"schedule": [[2, -1, 0], [1.5, -0.5, 0]], "split": [4, 2]},
            {"ns_coefficients": [1.5, -0.5, 0], "runs": [2, 3]},
        ):
            expected = train(Muon(parameters([(6, 9)]), lr=0.5, **given), [1])
            for options in (OmegaConf.create(given), {k: np.array(v) for k, v in given.items()}):
                extras = {"lr": np.float64(0.5), "fold": Fold.STACK}
                for optimizer in (
                    Muon(parameters([(6, 9)]), **extras, **options),
                    Muon([{"params": parameters([(6, 9)]), **extras, **options}]),
                ):
                    self.assertTrue(torch.equal(train(optimizer, [1]), expected))
                    optimizer.param_groups[0].update(options)
                    optimizer.step()
                    optimizer.load_state_dict(saved(optimizer))
            options = {key: given[key] for key in given.keys() - {"ns_coefficients"}}
            x = np.arange(54.0).reshape(6, 9)
            np.testing.assert_equal(
                kmuon.orthogonalize(x, **OmegaConf.create(options)),
                kmuon.orthogonalize(x, **options),
            )

    def test_the_options_of_newton_schulz_are_applied(self):
        for options in (
            {"tolerance": 1e-4},
            {"scaling": "aol"},
            {"deflation": "on"},
            {"algorithm": "standard", "engine": "portable"},
            {"runs": [1, 2]},
        ):
            (p,) = parameters([(60, 90)])
            with heard() as messages:
                train(Muon([{"params": p, **options}], lr=1, momentum=0), [1])
            steps = {"steps": 3} if "runs" in options else {}
            self.assertTrue(torch.equal(-p, kmuon.orthogonalize(p.grad, **options, **steps)))
            self.assertEqual(messages, [])

    def test_a_known_key_without_effect_gets_one_warning(self):
        for key in ("steps", "adjust_lr", "amsgrad", "clip", "split_sizes"):
            with heard() as messages:
                optimizer = Muon([{"params": parameters(), key: 1, "name": "mine"}])
                train(optimizer, [1, 2])
                optimizer.param_groups[0]["strategy"] = "gram"
                train(optimizer, [1, 2])
            self.assertEqual(len(messages), 2)
            self.assertIn(f"group 0: '{key}' has no effect", messages[0])

    def test_keys_of_ones_own_stay_as_they_are(self):
        masks = [torch.ones(2)]
        optimizer = Muon([{"params": parameters(), "masks": masks, "algorithm": "muon"}])
        train(optimizer, [1])
        self.assertTrue(torch.equal(saved(optimizer)["param_groups"][0]["masks"][0], masks[0]))
        self.assertIs(optimizer.param_groups[0]["masks"], masks)

    def test_an_older_state_dict_leaves_a_tolerance_its_steps(self):
        older = Muon(parameters()).state_dict()
        for key in ("tolerance", "scaling", "algorithm", "runs", "engine", "deflation"):
            del older["param_groups"][0][key]
        optimizer = Muon(parameters(), tolerance=1e-3)
        optimizer.load_state_dict(older)
        self.assertEqual(optimizer.param_groups[0]["ns_steps"], 99)

    def test_an_optimizer_pickled_without_the_newer_keys_steps(self):
        optimizer = Muon(parameters())
        for group in (optimizer.defaults, *optimizer.param_groups):
            for key in ("tolerance", "scaling", "algorithm", "runs", "engine", "deflation"):
                del group[key]
        restored = pickle.loads(pickle.dumps(optimizer))
        self.assertTrue(torch.equal(train(restored, [1]), train(Muon(parameters()), [1])))

    def test_what_a_step_would_refuse_gets_a_warning_at_once(self):
        buffer = torch.zeros(4, 6)
        with heard() as messages:
            optimizer = Muon([("left", buffer[:, :3]), ("right", buffer[:, 3:])])
            optimizer.add_param_group({"params": [("tied", buffer[1:3])]})
            Muon([buffer, buffer.detach()])
            Muon([("wave", torch.zeros(2, 2, dtype=torch.float8_e5m2))])
        self.assertEqual(len(messages), 3)
        self.assertIn('"tied" shares memory with parameter "left"', messages[0])
        self.assertIn('"group 0, index 1, shape (4, 6)" shares memory', messages[1])
        self.assertIn('"wave" is torch.float8_e5m2', messages[2])

    def test_messages_name_the_parameter(self):
        with self.assertRaisesRegex(ValueError, r'"bias\\x9b": Muon needs'):
            Muon([("bias\x9b", torch.zeros(3))])
        with self.assertRaisesRegex(ValueError, r'"group 0, index 1, shape \(64, 300\)": 64 out'):
            Muon(parameters(), split=5)
        first, second = parameters([(2, 2), (2, 2)])
        optimizer = Muon([{"params": [("weight", p)]} for p in (first, second)])
        train(optimizer, [1])
        second.grad = second.grad.to_sparse()
        with self.assertRaisesRegex(RuntimeError, r'sparse.*"weight \(group 1, index 0\)"'):
            optimizer.step()

    def test_a_fold_that_leaves_one_row_gets_one_warning(self):
        (p,) = parameters([(1, 16, 32)])
        with heard() as messages:
            train(Muon([("expert", p)], lr=1), [1])
            Muon([p], fold="stack")
        self.assertEqual(len(messages), 1)
        self.assertRegex(messages[0], '"expert".*`stack`')
        torch.testing.assert_close(-p, 0.696437 * p.grad / p.grad.norm(), rtol=1e-4, atol=0)

    def test_each_skip_is_reported(self):
        (p,) = parameters([(2, 2)])
        optimizer = Muon([p])
        self.assertIsNone(optimizer.last_step)
        p.grad = torch.full((2, 2), torch.nan)
        with heard() as messages:
            for _ in range(3):
                optimizer.step()
        self.assertEqual(len(messages), 3)
        self.assertTrue(optimizer.last_step.skipped)
        p.grad.fill_(1.5)
        optimizer.step()
        last = optimizer.last_step
        self.assertEqual((last.skipped, last.gradient_norm), (False, 3))

    def test_a_rate_just_below_zero_counts_as_zero(self):
        optimizer = Muon(parameters())
        optimizer.param_groups[0]["lr"] = -1e-19
        self.assertFalse(train(optimizer, [1]).any())
