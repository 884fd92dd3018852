"""Inverse roots and rcond, against eigendecompositions in fp64."""

import unittest

import numpy as np
import torch

import kmuon


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


class Functions(unittest.TestCase):
    def test_inverse_roots_of_arrays_and_tensors(self):
        g = noise(2, 3, 20, 30)
        a = g @ g.swapaxes(-1, -2)
        values, q = np.linalg.eigh(a)
        for p in (1, 2, 4):
            exact = q * (values + 0.5)[..., None, :] ** (-1 / p) @ q.swapaxes(-1, -2)
            np.testing.assert_allclose(kmuon.inverse_root(a, p, ridge=0.5), exact, atol=1e-7)
            root = kmuon.inverse_root(torch.tensor(a).float(), p, ridge=0.5, tolerance=1e-4)
            torch.testing.assert_close(root, torch.tensor(exact).float(), rtol=0, atol=1e-4)

    def test_a_failure_is_raised_or_reported(self):
        a = np.stack([np.eye(4), np.diag([1.0, 1, 1, -1])])
        with self.assertRaisesRegex(kmuon.Error, r"matrix \[1\] is not positive definite"):
            kmuon.inverse_root(a, 2)
        with self.assertRaisesRegex(kmuon.Error, "has not converged"):
            kmuon.inverse_root(np.eye(9) + 0.1, 2, tolerance=1e-30)
        roots, reports = kmuon.inverse_root(a, 2, return_reports=True)
        self.assertEqual([report.converged for report in reports], [True, False])
        self.assertTrue(np.isnan(roots[1]).all())
        for arguments, cause in [((a, 3), "p is 3"), ((noise(3, 4), 2), "square")]:
            with self.assertRaisesRegex(ValueError, cause):
                kmuon.inverse_root(*arguments)

    def test_rcond_gives_the_rank(self):
        g = (noise(20, 3) @ noise(3, 30)).astype(np.float32)
        u, _, vt = np.linalg.svd(g.astype(float))
        polar, rank = kmuon.orthogonalize(g, tolerance=1e-6, rcond=1e-4, return_rank=True)
        self.assertEqual(rank, 3)
        np.testing.assert_allclose(polar, u[:, :3] @ vt[:3], atol=1e-6)
        _, ranks = kmuon.orthogonalize(np.stack([[g, 0 * g]]), rcond=1e-4, return_rank=True)
        self.assertEqual(ranks.tolist(), [[3, 0]])
        self.assertEqual(kmuon.orthogonalize(np.ones((0, 3)), rcond=0.1, return_rank=True)[1], 0)
        with self.assertRaisesRegex(ValueError, "needs rcond"):
            kmuon.orthogonalize(g, return_rank=True)
