"""Two nested tapes against PyTorch's autograd, on the potential's loss of energies and forces."""

import importlib.util
import os
import pathlib
import sys
import unittest

sys.path.insert(0, str(pathlib.Path(__file__).parents[2] / "bench"))


@unittest.skipUnless(importlib.util.find_spec("torch"), "it needs PyTorch")
class Gradients(unittest.TestCase):
    def test_they_are_pytorchs(self):
        from potential import Potential, as_tensor

        model = Potential(os.environ["KMUON"], 0)
        loss, gradients = model.loss_and_gradients()
        self.assertAlmostEqual(float(as_tensor(model.kmuon["loss"]) / loss), 1, delta=1e-13)
        self.assertEqual(len(gradients), 6)
        for name, wanted in gradients.items():
            found = as_tensor(model.kmuon["weights"][name][1])
            self.assertLess((found - wanted).norm() / wanted.norm(), 1e-12, name)
