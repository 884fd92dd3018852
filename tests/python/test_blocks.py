"""A flat weight with blocks, against those blocks as parameters. And e3nn's layers."""

import itertools
import math
import pathlib
import runpy
import unittest

import torch
from e3nn import o3
from e3nn.nn import FullyConnectedNet
from test_muon import saved
from torch import nn

from kmuon.torch import SOAP, Muon, param_groups

EXAMPLE = runpy.run_path(pathlib.Path(__file__).parents[2] / "examples/python/equivariant.py")
BLOCKS = [(35, (3, 3)), (0, (5, 7)), (44, (2, 3, 4)), (44, (0, 5))]
SIZE = 68
OPTIMIZERS = [
    (Muon, {"lr": 0.1}),
    (Muon, {"lr": 0.1, "normuon": True, "hyperball": True, "master_weights": True}),
    (SOAP, {"lr": 0.1, "precondition_frequency": 2, "kl": True}),
]


def pieces(flat):
    return [flat[at : at + math.prod(shape)].view(shape) for at, shape in BLOCKS]


class Blocks(unittest.TestCase):
    def test_they_step_as_parameters_do_and_resume(self):
        types = (torch.float64, torch.bfloat16, torch.complex64)
        for (kind, options), dtype in itertools.product(OPTIMIZERS, types):
            torch.manual_seed(0)
            flat = torch.randn(SIZE, dtype=dtype)
            apart = [piece.clone() for piece in pieces(flat)]
            start = flat.clone()
            ours, theirs = (
                kind([{"params": [flat], "blocks": BLOCKS}], transposed=True, **options),
                kind(apart, transposed=True, **options),
            )
            for step in range(6):
                flat.grad = torch.randn_like(flat)
                if step < 3:  # SOAP then waits with this block alone
                    pieces(flat.grad)[0].zero_()
                for p, gradient in zip(apart, pieces(flat.grad), strict=True):
                    p.grad = gradient
                ours.step()
                theirs.step()
                if step == 1:
                    state, ours = (
                        saved(ours),
                        kind([{"params": [flat], "blocks": [(0, (4, 17))]}], **options),
                    )
                    ours.load_state_dict(state)
            torch.testing.assert_close(pieces(flat), apart, rtol=0, atol=0)
            self.assertGreater((flat - start).abs().float().mean(), 0.01)

    def test_mistakes_are_named(self):
        for blocks, shape, cause in [
            ([(0, (2, 2))], (2, 2), "expected one axis"),
            ([(0, (2, 2))], (5,), "blocks have 4 elements; expected its own 5"),
            ([(0, (2, 2)), (3, (2, 2))], (7,), "block 1 .* starts at 3; expected it to start at 4"),
            ([(0, (2, 2)), (5, (2, 2))], (9,), "starts at 5"),
            ([(2, 2)], (4,), "expected pairs of an offset and a shape"),
            (5, (4,), "expected pairs of an offset and a shape"),
            ([(0, (-1, 2))], (4,), "no negative side"),
            ([(0, (4,))], (4,), "two or more axes"),
        ]:
            with self.assertRaisesRegex(ValueError, f'"w": .*{cause}'):
                Muon([{"params": [("w", torch.ones(shape))], "blocks": blocks}])


class E3nn(unittest.TestCase):
    def test_each_block_is_one_of_the_layers_own_matrices_with_its_outputs_last(self):
        linear = o3.Linear("5x0e + 0x1e + 3x1o", "4x0e + 2x1e + 6x1o", biases=True)
        product = o3.FullyConnectedTensorProduct("3x0e + 2x1o", "2x0e", "7x0e + 5x1o")
        depthwise = o3.TensorProduct("4x0e", "3x0e", "4x0e", [(0, 0, 0, "uvu", True)])
        model = nn.Sequential(linear, product, depthwise).double()
        groups = param_groups(model, heads=[])
        self.assertEqual([name for name, _ in groups[-1]["params"]], ["0.bias", "2.weight"])
        self.assertIn("blocks of 6 × 7 and 4 × 5", repr(groups))
        for p in model.parameters():
            p.detach().zero_()
            p.grad = torch.randn_like(p)
        Muon(groups, lr=1, tolerance=1e-10, adjust_lr_fn="spectral_unclamped").step()
        for layer in (linear, product):
            flat = layer.weight.detach()
            for i, path in enumerate(layer.instructions):
                if getattr(path, "i_in", 0) >= 0 and 0 not in path.path_shape:
                    matrix = layer.weight_view_for_instruction(i, flat).flatten(0, -2)
                    sigma = torch.linalg.svdvals(matrix)
                    ratio = math.sqrt(matrix.shape[1] / matrix.shape[0])
                    torch.testing.assert_close(sigma, torch.full_like(sigma, ratio))

    def test_a_last_fully_connected_net_is_the_head(self):
        groups = param_groups(nn.Sequential(nn.Linear(3, 8), FullyConnectedNet([8, 8, 3])))
        self.assertEqual([name for name, _ in groups[-1]["params"]], ["0.bias", "1.layer1.weight"])

    def test_the_example_learns_and_stays_equivariant(self):
        torch.manual_seed(0)
        model = EXAMPLE["Model"]()
        groups = param_groups(model, adamw={"lr": 0.03})
        routed = {name: g.get("transposed") for g in groups for name, _ in g["params"]}
        self.assertIsNone(routed.pop("head.weight"))
        self.assertEqual([*routed.values()], [True] * 5)
        self.assertLess(EXAMPLE["train"](model, SOAP(groups, lr=0.1), 60), 0.3)
        points, turn = torch.randn(9, 6, 3), -o3.rand_matrix()
        torch.testing.assert_close(
            model(points @ turn.T), model(points) @ turn.T, rtol=0, atol=1e-4
        )
