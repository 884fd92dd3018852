"""usage: torchrun on_ranks.py FOLDER

Each rank holds its shards against one process that has the whole tensors. Checkpoints go into
FOLDER, and those that other numbers of ranks have left there are loaded.
"""

import copy
import pathlib
import sys
import unittest

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from kmuon.torch import SOAP, Muon, param_groups

FOLDER = pathlib.Path(sys.argv.pop())
dist.init_process_group("cpu:gloo")
WORLD = dist.get_world_size()
MESH = init_device_mesh("cpu", (WORLD,))

OPTIMIZERS = {
    "muon": lambda groups, **more: Muon(groups, lr=0.02, precision="fp64", clip=0.3, **more),
    "normuon": lambda groups, **more: Muon(groups, precision="fp64", normuon=True, **more),
    "soap": lambda groups, **more: SOAP(groups, precondition_frequency=3, **more),
}


def network(dtype=torch.float64):
    """Five rows are uneven on any of these worlds, and one row leaves shards empty."""
    torch.manual_seed(0)
    sides = [12, 12, 12, 5, 7, 1]
    layers = [nn.Linear(a, b) for a, b in zip(sides, sides[1:], strict=False)]
    return nn.Sequential(*layers).to(dtype)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def like(p, tensor):
    return distribute_tensor(tensor, p.device_mesh, p.placements) if type(p) is DTensor else tensor


def weights(model):
    return [whole(p.detach()).clone() for p in model.parameters()]


def step(model, optimizer, seeds):
    """With gradients of full rank, which leave SOAP no basis to choose by rounding."""
    for seed in seeds:
        torch.manual_seed(seed)
        for p in model.parameters():
            p.grad = like(p, torch.randn(p.shape).to(p.dtype))
        optimizer.step()
    optimizer.zero_grad()
    return weights(model)


def optimizer_of(name, model, **more):
    return OPTIMIZERS[name](param_groups(model, heads=[]), **more)


def alone(name, steps, dtype=torch.float64, **more):
    model = network(dtype)
    return step(model, optimizer_of(name, model, **more), range(steps))


def sharded(mesh=MESH, dtype=torch.float64):
    return fully_shard(network(dtype), mesh=mesh)


def tensor_parallel():
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    return parallelize_module(network(), MESH, plan)


def hybrid(*shape):
    return sharded(init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard")))


def layouts():
    yield sharded(), {}
    yield tensor_parallel(), {}
    yield nn.parallel.DistributedDataParallel(network()), {"process_group": dist.group.WORLD}
    yield (hybrid(2, 2) if WORLD == 4 else hybrid(WORLD, 1)), {}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9)


class Shards(unittest.TestCase):
    def test_each_layout_gives_the_steps_of_one_process(self):
        for name in OPTIMIZERS:
            for model, more in layouts():
                assert_same(
                    step(model, optimizer_of(name, model, **more), range(5)), alone(name, 5)
                )

    def test_real_backward_passes_see_each_update(self):
        ends = []
        for model, more in [(network(), {}), *layouts()]:
            optimizer = optimizer_of("muon", model, **more)
            for seed in range(3):
                torch.manual_seed(seed)
                optimizer.zero_grad()
                model(torch.randn(9, 12, dtype=torch.float64)).square().mean().backward()
                optimizer.step()
            ends.append(weights(model))
            assert_same(ends[-1], ends[0])

    def test_one_row_and_one_wide_matrix(self):
        for shape, cut in [((1, 6), Shard(0)), ((5, 4), Shard(0)), ((96, 4000), Shard(1))]:
            ends = []
            for is_sharded in (True, False):
                zeros = torch.zeros(shape, dtype=torch.float64)
                p = distribute_tensor(zeros, MESH, [cut]) if is_sharded else zeros
                torch.manual_seed(0)
                p.grad = like(p, torch.randn(shape, dtype=torch.float64))
                Muon([p], lr=1, precision="fp64").step()
                ends.append(whole(p))
            assert_same(*ends)
            self.assertGreater(ends[0].norm(), 0.5)

    def test_a_gradient_that_is_a_partial_sum_is_summed(self):
        p = distribute_tensor(torch.zeros(4, 4), MESH, [Replicate()])
        p.grad = DTensor.from_local(torch.eye(4) * dist.get_rank(), MESH, [Partial()])
        optimizer = Muon([p])
        optimizer.step()
        self.assertEqual(optimizer.last_step.gradient_norm, WORLD * (WORLD - 1))

    def test_masters_on_shards(self):
        model = sharded(dtype=torch.bfloat16)
        actual = step(model, optimizer_of("muon", model, master_weights=True), range(4))
        assert_same(actual, alone("muon", 4, torch.bfloat16, master_weights=True))

    def test_a_nan_on_one_rank_skips_the_step_on_all(self):
        model = sharded()
        optimizer = optimizer_of("muon", model)
        before = weights(model)
        for p in model.parameters():
            p.grad = torch.ones_like(p)
        model[0].bias.grad.to_local()[0] = torch.nan if dist.get_rank() == 1 else 1
        with self.assertWarnsRegex(RuntimeWarning, "skipped"):
            optimizer.step()
        assert_same(weights(model), before)

    def test_state_survives_a_moved_tensor_and_a_refused_step(self):
        model = network()
        optimizer = optimizer_of("soap", model, process_group=dist.group.WORLD)
        step(model, optimizer, range(2))
        with self.assertRaisesRegex(TypeError, "spread over the ranks"):
            copy.deepcopy(optimizer)
        if dist.get_rank() == 1:
            model[1].weight.data = model[1].weight.data.clone()
        step(model, optimizer, [2])
        tied = model[0].weight.detach()
        tied.grad = model[0].weight.grad = torch.ones_like(tied)
        with self.assertWarns(UserWarning), self.assertRaisesRegex(ValueError, "overlap"):
            optimizer.add_param_group({"params": [("tied", tied)]})
            optimizer.step()
        optimizer.param_groups.pop()
        assert_same(step(model, optimizer, range(3, 5)), alone("soap", 5))

    def test_checkpoints_load_on_other_numbers_of_ranks(self):
        for name in OPTIMIZERS:
            model = sharded()
            optimizer = optimizer_of(name, model)
            step(model, optimizer, range(2))
            state = dict(enumerate(get_state_dict(model, optimizer)))
            dcp.save(state, checkpoint_id=FOLDER / f"{name}-{WORLD}")
            for folder in sorted(FOLDER.glob(f"{name}-*")):
                model = sharded()
                optimizer = optimizer_of(name, model)
                state = dict(enumerate(get_state_dict(model, optimizer)))
                dcp.load(state, checkpoint_id=folder)
                set_state_dict(
                    model, optimizer, model_state_dict=state[0], optim_state_dict=state[1]
                )
                assert_same(step(model, optimizer, range(2, 5)), alone(name, 5))

    def test_mistakes_are_named_on_every_rank(self):
        middle = distribute_tensor(torch.zeros(4, 4, 4), MESH, [Shard(1)])
        partial = DTensor.from_local(torch.zeros(4, 4), MESH, [Partial()])
        for p, cause in [(middle, r"Shard\(dim=1\)"), (partial, "Partial")]:
            with self.assertRaisesRegex(ValueError, f'"w": its placements are .{cause}'):
                Muon([("w", p)])
        p = torch.zeros(4, 4)
        optimizer = Muon([p], process_group=dist.group.WORLD)
        p.grad = torch.eye(4) * dist.get_rank()
        with self.assertRaisesRegex(ValueError, "gradient"):
            optimizer.step()
        p.grad = torch.eye(4)
        optimizer.param_groups[0]["lr"] = dist.get_rank()
        with self.assertRaisesRegex(ValueError, "ranks disagree"):
            optimizer.step()


result = unittest.main(exit=False, failfast=True).result
if not result.wasSuccessful():
    sys.exit(1)
dist.barrier()
dist.destroy_process_group()
