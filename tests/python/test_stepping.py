"""Steps that are interrupted or have nothing to do, and optimizers that change or grow."""

import contextlib
import copy
import itertools
import signal
import sys
import threading
import unittest
import warnings
from unittest import mock

import torch
from torch.utils.dlpack import to_dlpack

import kmuon
from kmuon._core import TensorReader
from kmuon._session import Session
from kmuon.torch import SOAP, Muon


class Timeout(Exception):
    pass


def time_out(number, frame):
    raise Timeout


@contextlib.contextmanager
def signalled(number, call):
    """At that call or return of a function, of those that Python code makes inside the block."""
    count = itertools.count()
    sys.setprofile(lambda *_: next(count) == call and signal.raise_signal(number))
    try:
        yield
    finally:
        sys.setprofile(None)


def with_gradient(*shape):
    p = torch.ones(shape)
    p.grad = torch.rand(shape) + 1
    return p


class Interrupts(unittest.TestCase):
    def setUp(self):
        # A shell's background job starts with SIGINT ignored.
        former = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, former)
        self.addCleanup(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, time_out))
        self.addCleanup(torch.set_grad_enabled, True)

    def test_a_step_is_taken_whole_or_not_at_all(self):
        def outcome(optimizer):
            params = [p for group in optimizer.param_groups for p in group["params"]]
            norm = optimizer.last_step and optimizer.last_step.gradient_norm
            return copy.deepcopy([params, [dict(optimizer.state.get(p, {})) for p in params], norm])

        def made(kind, steps):
            torch.manual_seed(0)
            groups = [{"params": with_gradient(3, 4)}]
            optimizer = kind([*groups, {"params": with_gradient(2), "use_muon": False}])
            for _ in range(steps):
                optimizer.step()
                optimizer.param_groups[1]["params"][0].grad *= 2
            return optimizer

        for kind, number, steps in [(Muon, signal.SIGINT, 0), (SOAP, signal.SIGUSR1, 2)]:
            ends, seen = [outcome(made(kind, steps + taken)) for taken in (0, 1)], set()
            for call in itertools.count(5, 37):
                optimizer = made(kind, steps)
                with contextlib.suppress(KeyboardInterrupt, Timeout):
                    with signalled(number, call):
                        optimizer.step()
                    break
                taken = optimizer.param_groups[1]["params"][0]._version - steps
                torch.testing.assert_close(outcome(optimizer), ends[taken], rtol=0, atol=0)
                self.assertTrue(torch.is_grad_enabled())
                seen.add(taken)
            self.assertEqual(seen, {0, 1})

    def test_each_handler_runs_once_after_the_step_and_stays_in_place(self):
        def warn(*_):
            for number in (signal.SIGUSR1, signal.SIGUSR2):
                signal.raise_signal(number)
            heard.append("step")

        def listen(*_):
            heard.append("handler")

        heard, p = [], with_gradient(2, 2)
        self.addCleanup(signal.signal, signal.SIGUSR2, signal.signal(signal.SIGUSR2, listen))
        p.grad[0, 0] = torch.nan
        with mock.patch.object(warnings, "warn_explicit", warn), self.assertRaises(Timeout):
            Muon([p]).step()
        self.assertEqual(heard, ["step", "handler"])
        self.assertIs(signal.getsignal(signal.SIGUSR1), time_out)
        self.assertIs(signal.getsignal(signal.SIGINT), signal.default_int_handler)

    def test_a_closure_can_be_interrupted(self):
        p = with_gradient(2, 2)
        with self.assertRaises(Timeout):
            Muon([p]).step(lambda: signal.raise_signal(signal.SIGUSR1))
        self.assertEqual(p._version, 0)

    def test_another_thread_steps_too(self):
        p = with_gradient(2, 2)
        thread = threading.Thread(target=Muon([p]).step)
        thread.start()
        thread.join()
        self.assertEqual(p._version, 1)

    def test_autograd_hears_of_each_write_in_place(self):
        for call in itertools.count(5, 3):
            x = torch.ones(2, 2)
            with contextlib.suppress(Timeout):
                with signalled(signal.SIGUSR1, call):
                    kmuon.orthogonalize(x, out=x)
                break
            self.assertEqual(x._version, int(x[0, 0] != 1))
        self.assertGreater(call, 100)


class Steps(unittest.TestCase):
    def test_they_follow_tensors_that_move_with_dlpacks_table_and_without(self):
        def trained(table):
            torch.manual_seed(0)
            params = [torch.randn(4, 4), torch.randn(3, 5)]
            optimizer = Muon(params)
            with mock.patch.object(Session, "reader", TensorReader(table, to_dlpack)):
                for step in range(4):
                    params[0].grad = torch.randn(5, 4)[1:].T
                    params[1].grad = None if step == 1 else torch.randn(3, 5)
                    if step == 2:
                        params[0].data = params[0].data.T  # the same memory
                    if step == 3:
                        params[1].data = params[1].data.clone()
                    expected = copy.deepcopy(optimizer)
                    copies = expected.param_groups[0]["params"]
                    for own, p in zip(copies, params, strict=True):
                        own.grad = p.grad
                    expected.step()
                    optimizer.step()
                    torch.testing.assert_close(params, copies)
            return params

        table = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        torch.testing.assert_close(trained(table), trained(None), rtol=0, atol=0)

    def test_their_default_follows_a_schedule_that_is_set_later(self):
        def after(change, is_loaded=False, **given):
            torch.manual_seed(0)
            optimizer = Muon([with_gradient(4, 6)], **given)
            if is_loaded:
                optimizer.load_state_dict(optimizer.state_dict())
            optimizer.param_groups[0].update(change)
            optimizer.step()
            return optimizer.param_groups[0]["params"][0]

        for change in ({"schedule": "deepseek"}, {"tolerance": 1e-4}, {"runs": [1, 2]}):
            for is_loaded in (False, True):
                self.assertTrue(torch.equal(after(change, is_loaded), after({}, **change)))
        five = after({}, schedule="deepseek", ns_steps=5)
        self.assertTrue(torch.equal(after({"schedule": "deepseek", "ns_steps": 5}), five))
        self.assertTrue(torch.equal(after({"schedule": "deepseek"}, ns_steps=5), five))
        self.assertTrue(torch.equal(after({"schedule": None}, schedule="deepseek"), after({})))


class Sizes(unittest.TestCase):
    def test_parameters_without_elements_leave_the_others_their_steps(self):
        for kind, keys in [
            (Muon, {}),
            (Muon, {"normuon": True}),
            (Muon, {"use_muon": False}),
            (SOAP, {}),
        ]:
            ends = []
            for shapes in ([], [(4, 0), (0, 4), (0, 0), (2, 0, 3)]):
                torch.manual_seed(0)
                params = [with_gradient(*shape) for shape in [(3, 3), *shapes]]
                optimizer = kind([{"params": params, **keys}])
                for _ in range(2):
                    optimizer.step()
                    optimizer.load_state_dict(optimizer.state_dict())
                ends.append(params[0])
            self.assertTrue(torch.equal(*ends) and (ends[0] != 1).all())

    def test_a_new_group_costs_no_call_for_each_earlier_one(self):
        def calls(earlier):
            optimizer = Muon([{"params": torch.ones(2, 2)} for _ in range(earlier)])
            count = itertools.count()
            sys.setprofile(lambda *_: next(count))
            optimizer.add_param_group({"params": torch.ones(2, 2)})
            sys.setprofile(None)
            return next(count)

        self.assertLess(calls(100) - calls(1), 99)

    def test_a_parameter_enters_only_one_group(self):
        params = [torch.ones(2, 2) for _ in range(3)]
        optimizer = Muon([{"params": p} for p in params])
        for p in params:
            with self.assertRaisesRegex(ValueError, "more than one parameter group"):
                optimizer.add_param_group({"params": p})
        self.assertEqual(len(optimizer.param_groups), 3)

    def test_memory_that_a_parameter_has_left_is_not_shared_with_it(self):
        first, second = torch.ones(2, 2), torch.ones(2, 2)
        optimizer = Muon([("first", first), ("second", second)])
        left, first.data = first.detach(), first.clone()
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            optimizer.add_param_group({"params": [("left", left)]})
        optimizer.param_groups.pop()
        with self.assertWarnsRegex(UserWarning, '"tied" shares memory with parameter "first"'):
            optimizer.add_param_group({"params": [("tied", first.detach())]})
