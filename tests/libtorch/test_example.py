"""usage: test_example.py PROGRAM. It trains examples/libtorch's network with kmuon.torch."""

import re
import subprocess
import sys
import unittest

import torch
from torch import nn

from kmuon.torch import SOAP, Muon

PROGRAM, STEPS = sys.argv.pop(), 20


def losses(kind, is_own, adamw, **options):
    torch.manual_seed(0)
    layers = [part for inputs in (8, 32, 32) for part in (nn.Linear(inputs, 32), nn.Tanh())]
    model = nn.Sequential(*layers, nn.Linear(32, 4)).double()
    own = {"params": [p for p in model.parameters() if is_own(p)]}
    others = {"params": [p for p in model.parameters() if not is_own(p)], "use_muon": False}
    optimizer = kind([own, others | adamw], **options)
    x = torch.randn(256, 8, dtype=torch.float64)
    y = (x @ (torch.rand(8, 4, dtype=torch.float64) - 0.5)).sin()
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss = (model(x) - y).square().mean()
        loss.backward()
        optimizer.step()
        # LibTorch's StepLR counts one step later than Python's.
        for group in optimizer.param_groups if step > 1 and (step - 1) % (STEPS // 5) == 0 else ():
            group["lr"] *= 0.5
        if step % (STEPS // 10) == 0:
            yield loss.item()


class Example(unittest.TestCase):
    def test_it_takes_the_steps_of_kmuon_torch(self):
        output = subprocess.check_output([PROGRAM, str(STEPS)], text=True)
        expected = {
            "Muon": losses(Muon, lambda p: p.ndim == 2, {}, lr=0.02),
            "SOAP": losses(
                SOAP,
                lambda p: p.shape == (32, 32),
                {"lr": 0.01, "weight_decay": 0},
                lr=0.01,
                kl=True,
                clip=1.0,
            ),
        }
        for name, theirs in expected.items():
            ours = [float(loss) for loss in re.findall(rf"{name}, step \d+: loss (.*)", output)]
            # The two programs may multiply with different BLASes, whose rounding SOAP amplifies.
            torch.testing.assert_close(ours, list(theirs), rtol=1e-6, atol=0)
            self.assertLess(ours[-1], 0.9 * ours[0])


unittest.main()
