"""A saved run resumes whole, with its routing and its settings, or is refused."""

import copy
import functools
import io
import itertools
import tempfile
import unittest
import warnings

import torch
import torch.distributed.checkpoint as dcp
from test_muon import parameters, saved, train
from test_routing import module
from torch import nn
from torch.distributed.checkpoint import state_dict as dcp_state
from torch.optim import lr_scheduler

from kmuon.torch import SOAP, Muon, load_groups, param_groups


def reloaded(anything):
    file = io.BytesIO()
    torch.save(anything, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def network(*layers):
    kinds = dict(
        hidden=lambda: nn.Linear(4, 6),
        norm=lambda: nn.LayerNorm([4, 6]),
        up=lambda: nn.ConvTranspose1d(6, 2, 3),
        table=lambda: module(latents=(2, 4, 6)),
    )
    torch.manual_seed(0)
    return module(**{name: kinds[name]() for name in ("hidden", *layers)}, head=nn.Linear(6, 3))


def by_shapes(model):
    """Groups as a run has saved them whose `param_groups` went by the number of axes."""
    groups = [{"use_muon": True}, {"use_muon": True, "fold": "stack"}, {"use_muon": False}]
    for name, p in model.named_parameters():
        place = 2 if p.ndim < 2 or "head" in name else 1 if "latents" in name else 0
        groups[place].setdefault("params", []).append((name, p))
    return [group for group in groups if "params" in group]


def run(model, optimizer, seeds, scheduler=None):
    for seed in seeds:
        torch.manual_seed(seed)
        for p in model.parameters():
            p.grad = torch.randn_like(p)
        optimizer.step()
        if scheduler:
            scheduler.step()
    optimizer.zero_grad()
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def decay(step):
    return 1 / (1 + step)


class SavedRouting(unittest.TestCase):
    def test_a_state_dict_brings_its_routing_and_schedulers_follow(self):
        def as_trainers(optimizer):
            return lr_scheduler.LambdaLR(optimizer, functools.partial(decay))

        # With as many groups as `param_groups` makes, with fewer, and with more.
        for layer, kind, schedule in [
            ("norm", SOAP, lambda o: lr_scheduler.OneCycleLR(o, 0.1, 9)),
            ("up", Muon, as_trainers),
            ("table", SOAP, lambda o: lr_scheduler.ChainedScheduler([as_trainers(o)])),
        ]:
            model = network(layer)
            first = optimizer = kind(by_shapes(model), lr=0.02)
            its_scheduler = scheduler = schedule(optimizer)
            run(model, optimizer, [1, 2], scheduler)
            twin = copy.deepcopy(model)
            for seed in (3, 4):  # the second resumes from what the first has saved
                states = reloaded([optimizer.state_dict(), scheduler.state_dict()])
                optimizer = kind(param_groups(module(wrapped=twin)))
                scheduler = schedule(optimizer)
                optimizer.load_state_dict(optimizer.state_dict())  # as Accelerate does
                optimizer.load_state_dict(states[0])
                scheduler.load_state_dict(states[1])
                end = run(twin, optimizer, [seed], scheduler)
            self.assertTrue(torch.equal(end, run(model, first, [3, 4], its_scheduler)))

    def test_groups_of_two_models_with_the_same_names(self):
        models = nn.ModuleList([network("up"), network("up")])
        old = Muon([group for model in models for group in by_shapes(model)])
        run(models, old, [1])
        twins = copy.deepcopy(models)
        new = Muon([group for model in twins for group in param_groups(model)])
        new.load_state_dict(saved(old))
        self.assertTrue(torch.equal(run(twins, new, [2]), run(models, old, [2])))

    def test_masters_move_with_their_weights(self):
        model = network("norm").bfloat16()
        old = Muon(by_shapes(model), master_weights=True)
        run(model, old, [1])
        new = Muon(param_groups(model), master_weights=True)
        new.load_state_dict(saved(old))
        torch.testing.assert_close(saved(new)["state"], saved(old)["state"], rtol=0, atol=0)


class OtherRules(unittest.TestCase):
    def test_no_rule_takes_the_state_dict_of_another(self):
        def named():
            return list(zip("ab", parameters([(4, 6), (6, 4)]), strict=True))

        def adamw(kind):
            return kind([{"params": named(), "use_muon": False}])

        makers = [
            ("Muon", lambda: Muon(named())),
            ("SOAP", lambda: SOAP(named())),
            ("AdamW", lambda: adamw(Muon)),
            ("AdamW", lambda: adamw(SOAP)),
        ]
        others = [
            ("Muon", lambda: torch.optim.Muon(named())),
            ("AdamW", lambda: torch.optim.AdamW(named())),
            ("another optimizer", lambda: torch.optim.SGD(named(), momentum=0.9)),
        ]
        for (rule, make), (found, make_source) in itertools.product(makers, makers + others):
            if found != rule:
                source, target, untouched = make_source(), make(), make()
                train(source, [1]), train(target, [2]), train(untouched, [2])
                with self.assertRaisesRegex(ValueError, f"is {found}'s; expected {rule}'s"):
                    target.load_state_dict(saved(source))
                self.assertTrue(torch.equal(train(target, [3]), train(untouched, [3])))

    def test_nor_do_the_groups_of_a_whole_model(self):
        for first, second in itertools.permutations((Muon, SOAP)):
            model = network("up")
            target = second(param_groups(model), clip=2)
            before = saved(target)
            with self.assertRaisesRegex(ValueError, f"is {first.__name__}'s; expected"):
                target.load_state_dict(first(by_shapes(model)).state_dict())
            self.assertEqual(saved(target), before)
        groups = param_groups(model)
        groups[0]["use_muon"] = False
        with self.assertRaisesRegex(ValueError, "is Muon's; expected AdamW's"):
            Muon(groups).load_state_dict(Muon(param_groups(model)).state_dict())


class Clip(unittest.TestCase):
    def test_a_state_dict_has_it(self):
        for kind, use_muon, clip in itertools.product((Muon, SOAP), (True, False), (None, 0.5)):
            old, new = (
                kind([{"params": parameters([(2, 2)]), "use_muon": use_muon}], clip=value)
                for value in (clip, 3)
            )
            new.load_state_dict(saved(old))
            self.assertEqual((new.clip, saved(new)), (clip, saved(old)))

    def test_pytorchs_leaves_it(self):
        optimizer = Muon(parameters(), clip=3)
        optimizer.load_state_dict(torch.optim.Muon(parameters()).state_dict())
        self.assertEqual(optimizer.clip, 3)


def fetch(model, optimizer, **options):
    options = dcp_state.StateDictOptions(**options)
    return dcp_state.get_optimizer_state_dict(model, optimizer, options=options)


class DistributedCheckpoints(unittest.TestCase):
    def setUp(self):
        folder, quiet = tempfile.TemporaryDirectory(), warnings.catch_warnings()
        self.folder = folder.name
        quiet.__enter__()
        warnings.filterwarnings("ignore", "torch.distributed is|Detected an existing checkpoint")
        self.addCleanup(quiet.__exit__)
        self.addCleanup(folder.cleanup)

    def save(self, model, optimizer, flatten=False):
        state = fetch(model, optimizer, flatten_optimizer_state_dict=flatten)
        writer = dcp.FileSystemWriter(self.folder, sync_files=False)
        dcp.save({"optimizer": state}, storage_writer=writer)

    def load(self, model, optimizer, flatten=False, partial=False):
        state = fetch(model, optimizer, flatten_optimizer_state_dict=flatten)
        planner = dcp.DefaultLoadPlanner(allow_partial_load=partial)
        dcp.load({"optimizer": state}, checkpoint_id=self.folder, planner=planner)
        dcp_state.set_optimizer_state_dict(model, optimizer, state)

    def pair(self, first, second):
        """Two optimizers of equal layers. The first has taken a step."""
        model = nn.Linear(4, 6, bias=False)
        old = first(model.parameters())
        run(model, old, [1])
        twin = copy.deepcopy(model)
        return (model, old), (twin, second(twin.parameters()))

    def test_settings_arrive_that_the_loading_optimizer_was_made_without(self):
        def through_get_state_dict(old, new, flatten=False):
            self.save(*old, flatten)
            self.load(*new, flatten)

        def directly(old, new):
            dcp.save({"optimizer": old[1]}, checkpoint_id=self.folder)
            fetch(*new)  # makes the state
            dcp.load({"optimizer": new[1]}, checkpoint_id=self.folder)

        def in_the_background(old, new, **where):
            where = where or {"checkpoint_id": self.folder}
            dcp.async_save({"optimizer": fetch(*old)}, **where).result()
            self.load(*new)

        def gathered(old, new):
            state = reloaded(fetch(*old, full_state_dict=True, cpu_offload=True))
            dcp_state.set_optimizer_state_dict(*new, state)

        for way in (
            through_get_state_dict,
            functools.partial(through_get_state_dict, flatten=True),
            directly,
            in_the_background,
            functools.partial(in_the_background, storage_writer=dcp.FileSystemWriter(self.folder)),
            gathered,
        ):
            for kind, options in [(Muon, dict(schedule="deepseek", split=2)), (SOAP, {})]:
                old, new = self.pair(functools.partial(kind, clip=0.5, **options), kind)
                way(old, new)
                self.assertEqual(saved(new[1])["param_groups"], saved(old[1])["param_groups"])
                self.assertTrue(torch.equal(run(*new, [2]), run(*old, [2])))

    def test_a_setting_whose_state_was_not_asked_for_is_named(self):
        for setting, flatten in itertools.product(("normuon", "master_weights"), (False, True)):
            model = network().bfloat16()
            self.save(model, Muon(param_groups(model), **{setting: True}), flatten)
            with self.assertRaisesRegex(ValueError, f"make the optimizer with {setting}=True"):
                self.load(model, Muon(param_groups(model)), flatten)

    def test_they_pass_between_pytorchs_muon_and_ours(self):
        ours, theirs = functools.partial(Muon, clip=9), torch.optim.Muon
        for first, second, flatten in itertools.product(*[(ours, theirs)] * 2, (False, True)):
            old, new = self.pair(functools.partial(first, lr=0.3), second)
            self.save(*old, flatten)
            self.load(*new, flatten, partial=flatten and first is theirs)
            torch.testing.assert_close(saved(new[1])["state"], saved(old[1])["state"])
            torch.testing.assert_close(run(*new, [2]), run(*old, [2]), rtol=0, atol=0.02)

    def test_a_partial_load_of_pytorchs_leaves_a_schedule_its_steps(self):
        old, new = self.pair(torch.optim.Muon, functools.partial(Muon, schedule="deepseek"))
        self.save(*old)
        self.load(*new, partial=True)
        self.assertEqual(new[1].param_groups[0]["ns_steps"], 10)

    def test_a_partial_load_of_another_rule_is_refused(self):
        def adamw(params):
            return Muon([{"params": params, "use_muon": False}])

        for first, second in itertools.permutations((Muon, SOAP, adamw), 2):
            old, new = self.pair(first, second)
            self.save(*old)
            with self.assertRaisesRegex(ValueError, "groups of the saving one"):
                self.load(*new, partial=True)

    def test_another_routing_loads_whole_or_not_at_all(self):
        both = (False, True)
        cases = [("norm", SOAP), ("up", Muon), ("table", Muon)]
        for (layer, kind), flatten in itertools.product(cases, both):
            model = network(layer)
            old = kind(by_shapes(model), lr=torch.tensor(0.02))
            run(model, old, [1, 2])
            self.save(model, old, flatten)
            twins = [copy.deepcopy(model) for _ in range(3)]
            expected = run(model, old, [3])

            for twin, partial in zip(twins, both, strict=False):
                new = kind(param_groups(twin), lr=torch.tensor(1.0))
                # Muon's state does not depend on the form, and flattened keys not on the groups.
                if layer == "up" and flatten:
                    self.load(twin, new, flatten, partial)
                    self.assertTrue(torch.equal(run(twin, new, [3]), expected))
                else:
                    with self.assertRaises((ValueError, dcp.CheckpointException)):
                        self.load(twin, new, flatten, partial)

            new = kind(param_groups(twins[2]))
            load_groups(new, self.folder)
            self.load(twins[2], new, flatten)
            self.assertTrue(torch.equal(run(twins[2], new, [3]), expected))

    def test_load_groups_takes_a_dictionary_and_names_a_mistake(self):
        model = network("norm")
        old = Muon(by_shapes(model))
        run(model, old, [1])
        state, twin = reloaded(fetch(model, old)), copy.deepcopy(model)
        new = Muon(param_groups(twin))
        with self.assertRaisesRegex(ValueError, "load_groups"):
            dcp_state.set_optimizer_state_dict(twin, new, state)
        load_groups(new, state)
        dcp_state.set_optimizer_state_dict(twin, new, state)
        self.assertTrue(torch.equal(run(twin, new, [2]), run(model, old, [2])))
        with self.assertRaisesRegex(ValueError, "no groups with the names"):
            load_groups(Muon(param_groups(network())), state)
        with self.assertRaisesRegex(ValueError, "named parameters"):
            load_groups(Muon(parameters()), state)
