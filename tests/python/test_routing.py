"""Where `param_groups` puts the tensors of PyTorch's layers and of hand-written models."""

import fnmatch
import functools
import unittest

import torch
import torch.distributed as dist
from test_groups import heard
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.utils import parametrizations, prune

import kmuon
from kmuon.torch import SOAP, Muon, param_groups


def routing(groups):
    """Each tensor's form under Muon, or "adamw"."""
    found = {}
    for group in groups:
        form = ["stacked"] * (group.get("fold") == "stack")
        form += ["transposed"] * group.get("transposed", False)
        form += ["by axes"] * ("output_axes" in group)
        title = (" ".join(form) or "muon") if group["use_muon"] else "adamw"
        found |= {name: (title, p) for name, p in group["params"]}
    return found


class Routed(unittest.TestCase):
    def assert_routed(self, model, expected, **options):
        """Patterns by route, which cover each tensor once. Vectors need none, and are AdamW's."""
        found = routing(param_groups(model, **options))
        self.assertEqual({*found}, {n for n, p in model.named_parameters() if p.requires_grad})
        wanted = {name: "adamw" for name, (_, p) in found.items() if p.squeeze().ndim < 2}
        matrices = found.keys() - wanted.keys()
        for route, patterns in expected.items():
            for pattern in patterns.split():
                names = {*fnmatch.filter(matrices, pattern)}
                names |= {*fnmatch.filter(matrices, f"{pattern}.weight")}
                self.assertTrue(names, f"nothing is called {pattern}")
                self.assertFalse(names & wanted.keys(), f"{pattern} repeats another")
                wanted |= dict.fromkeys(names, route)
        self.assertEqual({name: route for name, (route, _) in found.items()}, wanted)


def module(**attributes):
    """A tuple stands for a parameter of that shape."""
    made = nn.Module()
    for name, value in attributes.items():
        setattr(made, name, nn.Parameter(torch.ones(value)) if type(value) is tuple else value)
    return made


def mlp(*sides):
    return nn.Sequential(*(nn.Linear(a, b) for a, b in zip(sides, sides[1:], strict=False)))


def first_update(layer):
    torch.manual_seed(0)
    layer.weight.grad = torch.randn_like(layer.weight)
    nn.init.zeros_(layer.weight)
    Muon(param_groups(layer), lr=1, precision="fp32").step()
    return -layer.weight.detach()


class Layers(Routed):
    def test_a_transposed_convolution_has_its_outputs_on_the_second_axis(self):
        for layer, matrix, ratio in [
            (nn.ConvTranspose2d(64, 4, 1), lambda w: w.flatten(1).T, 1),
            (nn.ConvTranspose2d(4, 64, 1), lambda w: w.flatten(1).T, 4),
            (nn.ConvTranspose2d(4, 16, 2, stride=2), lambda w: w.flatten(1).T, 4),
            (nn.ConvTranspose1d(2, 24, 3), lambda w: w.transpose(0, 1).flatten(1), 2),
            (nn.ConvTranspose2d(64, 4, 4, stride=2), lambda w: w.transpose(0, 1).flatten(1), 1),
        ]:
            update = matrix(first_update(layer))
            expected = ratio * kmuon.orthogonalize(matrix(layer.weight.grad), precision="fp32")
            torch.testing.assert_close(update, expected, rtol=0, atol=1e-4)

    def test_pytorchs_layers(self):
        model = module(
            table=nn.EmbeddingBag(9, 8),
            attention=nn.MultiheadAttention(8, 2, add_bias_kv=True),
            cross=nn.MultiheadAttention(8, 2, kdim=4, vdim=6),
            lstm=nn.LSTM(8, 6, proj_size=4, bidirectional=True),
            cell=nn.GRUCell(8, 6),
            bilinear=nn.Bilinear(4, 6, 8),
            grouped=nn.Conv2d(8, 8, 3, groups=2),
            gray=nn.Conv2d(1, 8, 3),
            depthwise=nn.Conv2d(4, 8, 3, groups=4),
            spread=nn.ConvTranspose1d(4, 4, 3, groups=4),
            mask=nn.ConvTranspose2d(4, 1, 3),
            norm=nn.LayerNorm([4, 6]),
            rms=nn.RMSNorm([4, 6]),
        )
        expected = {
            "muon": "attention.* cross.* lstm.* cell.* bilinear grouped gray",
            "adamw": "table depthwise spread mask norm.* rms",
        }
        self.assert_routed(model, expected)

    def test_a_reparametrized_weight_keeps_its_layout(self):
        with heard():
            model = module(
                normed=parametrizations.weight_norm(nn.Conv1d(4, 6, 3)),
                up=parametrizations.weight_norm(nn.ConvTranspose1d(4, 6, 1)),
                older=nn.utils.weight_norm(nn.ConvTranspose1d(4, 6, 3)),
                depthwise=parametrizations.spectral_norm(nn.Conv1d(4, 4, 3, groups=4)),
                pruned=prune.identity(nn.Linear(4, 6), "weight"),
                last=parametrizations.weight_norm(nn.Linear(6, 3)),
            )
        expected = {"muon": "normed.* pruned.*", "transposed": "up.*", "by axes": "older.*"}
        self.assert_routed(model, expected | {"adamw": "depthwise.* last.*"})

    def test_a_bare_parameter_needs_evidence(self):
        model = module(
            mine=module(weight=(6, 4), in_features=4, out_features=6),
            flipped=module(kernel=(4, 6), d_in=4, d_out=6),
            biased=module(weight=(4, 6), bias=(6,)),
            router=module(weight=(3, 4), num_experts=3),
            unsized=module(weight=(6, 4)),
            mystery=(8, 8),
            latents=(2, 4, 6),
            tables=nn.ParameterList([torch.ones(4, 6)]),
        )
        expected = {"muon": "mine router", "transposed": "flipped.* biased"}
        self.assert_routed(model, expected | {"adamw": "unsized mystery latents tables.0"})

    def test_experts_read_the_width_that_their_router_reads(self):
        wide, tall = (3, 4, 10), (3, 10, 4)
        model = module(
            a=module(router=nn.Linear(4, 3), experts=module(w1=tall, w2=wide)),
            b=module(router=nn.Linear(4, 3), w_in=wide, w_out=tall),
            c=module(dim=4, hidden_dim=10, up_proj=wide, down_proj=tall),
            d=module(w1=wide, w2=tall),
        )
        expected = {"muon": "?.router", "stacked": "a.experts.*", "adamw": "d.*"}
        self.assert_routed(model, expected | {"stacked transposed": "b.w_* c.*"}, heads=[])


class Heads(Routed):
    def test_the_last_linear_layer_unless_others_are_given(self):
        model = mlp(4, 6, 8, 3)
        self.assert_routed(model, {"muon": "0 1", "adamw": "2"})
        self.assert_routed(model, {"muon": "0 1 2"}, heads=[])
        self.assert_routed(model, {"muon": "1 2", "adamw": "0"}, heads=iter([model[0]]))
        model[2].requires_grad_(False)
        self.assert_routed(model, {"muon": "0 1"})

    def test_a_last_convolution_that_narrows(self):
        model = module(time=nn.Linear(4, 8), body=nn.Conv2d(3, 8, 3), last=nn.Conv2d(8, 3, 3))
        self.assert_routed(model, {"muon": "time body", "adamw": "last"})

    def test_several_by_their_names(self):
        attention = module(heads=nn.ModuleList([mlp(8, 4)]))
        model = module(
            value_head=mlp(8, 8, 2),
            heads=nn.ModuleDict({"a": nn.Linear(8, 3), "b": nn.Conv1d(8, 3, 1)}),
            blocks=nn.Sequential(attention),
            policy=nn.Linear(8, 5),
        )
        expected = {"muon": "value_head.0 blocks.*", "adamw": "value_head.1 heads.? policy"}
        self.assert_routed(model, expected)

    def test_an_encoder_has_none(self):
        layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)
        self.assert_routed(nn.TransformerEncoder(layer, 2), {"muon": "layers.*"})
        blocks = nn.ModuleList(module(norm=nn.LayerNorm(8), mlp=mlp(8, 12, 8)) for _ in range(2))
        model = module(tokens=nn.Embedding(9, 8), blocks=blocks)
        self.assert_routed(model, {"muon": "blocks.*", "adamw": "tokens"})

    def test_a_weight_that_is_tied_to_an_embedding(self):
        model = module(first=nn.Linear(8, 9), tokens=nn.Embedding(9, 8), body=nn.Linear(8, 8))
        model.tokens.weight = model.first.weight
        self.assert_routed(model, {"muon": "body", "adamw": "first"}, heads=[])


class Messages(unittest.TestCase):
    def test_the_printout_says_why(self):
        model = module(up=nn.ConvTranspose1d(4, 6, 3), x=(2, 3), out=nn.Linear(6, 2, bias=False))
        groups = param_groups(model, adamw={"lr": 0.5})
        text = (
            "Muon, output axes (1,): 1 tensors, 72 weights\n"
            "  up.weight  4 × 6 × 3\n"
            "AdamW: 3 tensors, 24 weights\n"
            "  x           2 × 3  not known to be a linear map\n"
            "  up.bias     6      a vector\n"
            "  out.weight  2 × 6  a head"
        )
        self.assertEqual(repr(groups), text)
        self.assertEqual(Muon(groups).param_groups[1]["lr"], 0.5)
        self.assertEqual(repr(groups), text)

    def test_nothing_for_muon_gets_a_warning(self):
        with self.assertWarnsRegex(UserWarning, "nothing for Muon"):
            param_groups(nn.Linear(4, 6))


class Wrappers(Routed):
    def setUp(self):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        self.addCleanup(dist.destroy_process_group)

    def test_a_wrapped_model_is_routed_as_it_was(self):
        compiled = functools.partial(torch.compile, backend="eager")
        for wrap in (nn.parallel.DistributedDataParallel, compiled, fully_shard):
            self.assert_routed(wrap(mlp(4, 6, 3)), {"muon": "*0", "adamw": "*1"})

    def test_flat_shards_are_refused(self):
        for use_orig_params in (False, True):
            with heard():
                model = FullyShardedDataParallel(
                    mlp(4, 6, 3), device_id=torch.device("cpu"), use_orig_params=use_orig_params
                )
            with self.assertRaisesRegex(ValueError, "fully_shard"):
                param_groups(module(inner=model))
            for kind in (Muon, SOAP):
                with self.assertRaisesRegex(ValueError, "fully_shard"):
                    kind(model.parameters())
                optimizer = kind([torch.zeros(2, 2)])
                with self.assertRaisesRegex(ValueError, "fully_shard"):
                    optimizer.add_param_group({"params": model.parameters(), "use_muon": False})
                self.assertEqual(len(optimizer.param_groups), 1)
