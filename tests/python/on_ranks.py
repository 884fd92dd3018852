"""usage: torchrun on_ranks.py [CLASS...] FOLDER

Each rank holds its shards against one process that has the whole tensors. Checkpoints go into
FOLDER, and those that other numbers of ranks have left there are loaded.
"""

import contextlib
import copy
import functools
import pathlib
import runpy
import signal
import sys
import time
import unittest
import warnings
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from kmuon.torch import SOAP, Muon, param_groups

FOLDER = pathlib.Path(sys.argv.pop())
dist.init_process_group("cpu:gloo")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
SHARED = {"process_group": dist.group.WORLD}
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
    if type(p) is not DTensor:
        return tensor
    return DTensor.from_local(tensor, p.device_mesh).redistribute(None, p.placements)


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


@functools.cache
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
    yield nn.parallel.DistributedDataParallel(network()), SHARED
    yield (hybrid(2, 2) if WORLD == 4 else hybrid(WORLD, 1)), {}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9)


def assert_resumes(model, name, folder):
    optimizer = optimizer_of(name, model)
    state = dict(enumerate(get_state_dict(model, optimizer)))
    dcp.load(state, checkpoint_id=folder)
    set_state_dict(model, optimizer, model_state_dict=state[0], optim_state_dict=state[1])
    assert_same(step(model, optimizer, range(2, 5)), alone(name, 5))


class Shards(unittest.TestCase):
    def test_each_layout_gives_the_steps_of_one_process(self):
        for name in OPTIMIZERS:
            for model, more in layouts():
                assert_same(
                    step(model, optimizer_of(name, model, **more), range(5)), alone(name, 5)
                )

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

    def test_shards_and_parameters_without_elements(self):
        shapes = [((4, 1), 1), ((1, 4), 0), ((4, 0), 0), ((0, 4), 1), ((2, 3, 1), 2)]
        for name, more in [*((name, {}) for name in OPTIMIZERS), ("muon", {"use_muon": False})]:
            ends = []
            for is_sharded in (True, False):
                model = nn.ParameterList()
                for shape, axis in shapes:
                    p = torch.ones(shape, dtype=torch.float64)
                    model.append(distribute_tensor(p, MESH, [Shard(axis)]) if is_sharded else p)
                optimizer = OPTIMIZERS[name]([{"params": model.parameters(), **more}])
                step(model, optimizer, range(2))
                optimizer.load_state_dict(optimizer.state_dict())
                ends.append(step(model, optimizer, [2]))
            assert_same(*ends)
            self.assertTrue((ends[0][0] != 1).all())

    def test_checkpoints_load_on_other_numbers_of_ranks(self):
        for name in OPTIMIZERS:
            model = sharded()
            optimizer = optimizer_of(name, model)
            step(model, optimizer, range(2))
            state = dict(enumerate(get_state_dict(model, optimizer)))
            dcp.save(state, checkpoint_id=FOLDER / f"{name}-{WORLD}")
            for folder in sorted(FOLDER.glob(f"{name}-*")):
                assert_resumes(sharded(), name, folder)


class AnySharding(unittest.TestCase):
    """On four ranks."""

    RULES = OPTIMIZERS | {
        "hyperball": lambda groups, **more: OPTIMIZERS["muon"](groups, hyperball=True, **more),
        "newer": lambda groups, **more: OPTIMIZERS["soap"](
            groups, kl=True, orthogonalize=True, precision="fp64", **more
        ),
    }
    GRID = functools.cache(lambda _: init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp")))

    def fsdp_over_tensor_parallel(self):
        """Layer 2 has 5 rows, in 2, 1, 1 and 1. Layer 4 is on FSDP2's own mesh alone."""
        plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
        plan |= {"2": ColwiseParallel(use_local_output=False), "3": RowwiseParallel()}
        return fully_shard(
            parallelize_module(network(), self.GRID()["tp"], plan), mesh=self.GRID()["dp"]
        )

    def test_fsdp2_on_top_of_tensor_parallelism_trains_and_resumes(self):
        def train(model, optimizer, seeds):
            for seed in seeds:
                torch.manual_seed(seed)
                optimizer.zero_grad()
                model(torch.randn(9, 12, dtype=torch.float64)).square().mean().backward()
                optimizer.step()
            return weights(model)

        one, model = network(), self.fsdp_over_tensor_parallel()
        expected = train(one, optimizer_of("normuon", one), range(3))
        assert_same(train(model, optimizer_of("normuon", model), range(3)), expected)
        for name in OPTIMIZERS:
            model = self.fsdp_over_tensor_parallel()
            optimizer = optimizer_of(name, model)
            step(model, optimizer, range(2))
            dcp.save(
                dict(enumerate(get_state_dict(model, optimizer))),
                checkpoint_id=FOLDER / f"grid-{name}",
            )
            assert_same(step(model, optimizer, range(2, 5)), alone(name, 5))
            assert_resumes(self.fsdp_over_tensor_parallel(), name, FOLDER / f"grid-{name}")

    def assert_steps_as_one_process(self, tensors, cut, keys=None, **more):
        for name, rule in self.RULES.items():
            ends = []
            for place in (cut, None):
                model = nn.ParameterList(
                    place(i, p.clone()) if place else p.clone() for i, p in enumerate(tensors)
                )
                optimizer = rule(
                    [{"params": model.parameters(), **(keys or {})}], **(more if place else {})
                )
                step(model, optimizer, range(2))
                optimizer.load_state_dict(optimizer.state_dict())
                ends.append(step(model, optimizer, range(2, 5)))
            torch.testing.assert_close(
                *ends, rtol=0, atol=1e-9, msg=lambda text, name=name: f"{name}: {text}"
            )
            self.assertTrue((ends[0][0] != tensors[0]).all())

    def test_middle_axes_and_grids_with_uneven_and_empty_shards(self):
        torch.manual_seed(0)
        cases = [
            ((5, 5, 3), [Shard(1)]),
            ((4, 2, 3), [Shard(1)]),
            ((5, 7), [Shard(0), Shard(1)]),
            ((3, 3, 5), [Shard(2), Shard(1)]),
            ((5, 4), [Shard(0), Shard(0)]),
            ((3, 1, 4), [Shard(0), Shard(1)]),
            ((4, 3, 2), [Replicate(), Shard(1)]),
        ]

        def cut(i, p):
            return distribute_tensor(p, MESH if len(cases[i][1]) == 1 else self.GRID(), cases[i][1])

        tensors = [torch.randn(shape, dtype=torch.float64) for shape, _ in cases]
        self.assert_steps_as_one_process(tensors, cut)

    def test_blocks_on_replicas_and_on_shards(self):
        torch.manual_seed(0)
        flat, keys = [torch.randn(45, dtype=torch.float64)], {"blocks": [(0, (3, 3)), (9, (6, 6))]}
        self.assert_steps_as_one_process(flat, lambda _, p: p, keys, **SHARED)
        self.assert_steps_as_one_process(
            flat, lambda _, p: distribute_tensor(p, MESH, [Shard(0)]), keys
        )


class Steps(unittest.TestCase):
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

    def test_mistakes_are_named_on_every_rank(self):
        partial = DTensor.from_local(torch.zeros(4, 4), MESH, [Partial()])
        with self.assertRaisesRegex(ValueError, '"w": its placements are .Partial'):
            Muon([("w", partial)])
        p = torch.zeros(4, 4)
        optimizer = Muon([p], process_group=dist.group.WORLD)
        p.grad = torch.eye(4) * dist.get_rank()
        with self.assertRaisesRegex(ValueError, "gradient"):
            optimizer.step()
        p.grad = torch.eye(4)
        optimizer.param_groups[0]["lr"] = dist.get_rank()
        with self.assertRaisesRegex(ValueError, "ranks disagree"):
            optimizer.step()

    def test_an_error_on_one_rank_is_every_ranks_and_loses_nothing(self):
        def replaced(mapping, key, value):
            return lambda: mock.patch.dict(mapping(), {key: value})

        @contextlib.contextmanager
        def gradient(change):
            former, p.grad = p.grad, change(p.grad)
            yield
            p.grad = former

        @contextlib.contextmanager
        def loaded_too_little():
            optimizer.load_state_dict(saved | {"state": saved["state"] | {0: {"step": 1}}})
            yield
            optimizer.load_state_dict(saved)

        def group():
            return optimizer.param_groups[0]

        faults = [
            (RuntimeError, "sparse", lambda: gradient(torch.Tensor.to_sparse)),
            (ValueError, "overlaps its weights", lambda: gradient(lambda _: p.detach())),
            (ValueError, "ranks disagree", lambda: gradient(lambda _: None)),
            (ValueError, "lr is nan", replaced(group, "lr", torch.nan)),
            (ValueError, "lr is -1", replaced(group, "lr", -1)),
            (ValueError, "split", replaced(group, "split", 7)),
            (TypeError, "integer", replaced(group, "split", 0.5)),
            (ValueError, "clip is -1", lambda: mock.patch.object(optimizer, "clip", -1)),
        ]
        short = replaced(lambda: optimizer.state[p], "momentum_buffer", torch.ones(2))
        of_state = {
            "muon": (ValueError, "momentum_buffer", short),
            "soap": (ValueError, "has the state", loaded_too_little),
        }
        for name in of_state:
            model = network()
            optimizer, p = optimizer_of(name, model, **SHARED), model[0].weight
            for seed, own in enumerate([faults, faults, [of_state[name]]]):
                saved = optimizer.state_dict() if seed == 2 else None
                for q in model.parameters():
                    q.grad = torch.ones_like(q)
                for kind, cause, fault in own:
                    with fault() if RANK == 1 else contextlib.nullcontext():
                        with self.assertRaisesRegex(kind, cause):
                            optimizer.step()
                step(model, optimizer, [seed])
            assert_same(weights(model), alone(name, 3))

    def test_an_ordinary_step_agrees_in_two_collectives(self):
        model = network()
        optimizer = Muon([{"params": model.parameters(), "use_muon": False}], **SHARED)
        step(model, optimizer, [0])
        before = dist.group.WORLD._get_sequence_number_for_group()
        step(model, optimizer, [1])
        self.assertEqual(dist.group.WORLD._get_sequence_number_for_group() - before, 2)

    def test_a_partial_sum_on_one_rank_alone_is_refused(self):
        p = distribute_tensor(torch.zeros(4, 4), MESH, [Replicate()])
        p.grad = DTensor.from_local(torch.eye(4), MESH, [Partial() if RANK else Replicate()])
        with self.assertRaisesRegex(ValueError, "on rank 1, but not on rank 0, the gradient"):
            Muon([p]).step()

    def test_ctrl_c_in_any_message_waits_for_the_end_of_the_step(self):
        def interrupted(*arguments, all_reduce=dist.all_reduce, **options):
            signal.raise_signal(signal.SIGINT)
            return all_reduce(*arguments, **options)

        model = network()
        optimizer = optimizer_of("normuon", model, **SHARED)
        for seed in range(3):
            with contextlib.ExitStack() as stack:
                if RANK == 1:
                    stack.enter_context(self.assertRaises(KeyboardInterrupt))
                    stack.enter_context(mock.patch.object(dist, "all_reduce", interrupted))
                step(model, optimizer, [seed])
        assert_same(weights(model), alone("normuon", 3))

    def test_soaps_state_dict_is_whole_or_refused(self):
        def assert_resumes(saved, steps):
            twin = copy.deepcopy(model)
            resumed = optimizer_of("soap", twin)
            resumed.load_state_dict(copy.deepcopy(saved))
            assert_same(step(twin, resumed, range(steps, 5)), alone("soap", 5))

        model = network()
        optimizer = optimizer_of("soap", model, **SHARED)
        step(model, optimizer, range(2))
        if RANK == 0:
            with mock.patch("kmuon._stepping.SECONDS_OF_RANK_0", 0.05):
                with self.assertRaisesRegex(RuntimeError, r"consolidate_state_dict\(\)"):
                    optimizer.state_dict()
        optimizer.consolidate_state_dict()
        if RANK == 0:
            assert_resumes(optimizer.state_dict(), 2)
        step(model, optimizer, [2])
        time.sleep(0.05 * RANK)
        assert_resumes(saved := optimizer.state_dict(), 3)
        assert_same(step(model, optimizer, range(3, 5)), alone("soap", 5))
        self.assertTrue(all(map(torch.is_tensor, saved["state"][0].values())))


class UnevenInputs(unittest.TestCase):
    def train(self, name, join, batches, **more):
        """Two epochs, in which two batches make a step. The third step is skipped."""
        model = nn.parallel.DistributedDataParallel(network())
        optimizer = optimizer_of(name, model, **more)
        if name == "soap":  # or else rounding would choose its bases
            step(model, optimizer, [0])
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda count: 1 / (1 + count))
        torch.manual_seed(RANK)
        for count in (batches[RANK], 2):
            with join(model, optimizer), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "kmuon skipped a step")
                for i in range(count):
                    with contextlib.nullcontext() if i % 2 else model.no_sync():
                        loss = model(torch.randn(9, 12, dtype=torch.float64)).square().mean()
                        (loss * (torch.nan if i == 5 else 1)).backward()
                    if i % 2:
                        optimizer.step()
                        optimizer.zero_grad()
                        scheduler.step()
            if not more:  # then nothing else keeps the ranks' schedulers together
                scheduler.last_epoch = max(batches) // 2
        return weights(model)

    def test_all_ranks_end_with_the_weights_of_ranks_that_share_no_work(self):
        def both(model, optimizer):
            return Join([model, optimizer])

        for name, join, batches in [
            ("muon", both, (0, 8, 8)),
            ("soap", both, (8, 2, 4)),
            ("soap", lambda model, _: model.join(), (4, 8, 2)),
            ("soap", both, (2, 2, 2)),
        ]:
            actual = self.train(name, join, batches, **SHARED)
            assert_same(actual, self.train(name, both, batches))
            for weight in actual:
                dist.broadcast(of_rank_0 := weight.clone(), 0)
                self.assertTrue(torch.equal(weight, of_rank_0))


class Trainer(unittest.TestCase):
    def test_the_recipe_saves_and_resumes(self):
        example = pathlib.Path(__file__).parents[2] / "examples/python/soap_on_ranks.py"
        with mock.patch.object(sys, "argv", [example, str(FOLDER / "trainer")]):
            runpy.run_path(str(example))
        saved = torch.load(FOLDER / "trainer/checkpoint-3/optimizer.pt")
        self.assertGreater(saved["state"][0]["left_basis.0"].norm(), 1)


result = unittest.main(exit=False, failfast=True).result
if not result.wasSuccessful():
    sys.exit(1)
dist.barrier()
dist.destroy_process_group()
