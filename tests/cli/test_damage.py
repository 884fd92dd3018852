"""Checkpoints that are damaged, forged or interrupted."""

import fcntl
import itertools
import json
import os
import shutil
import signal
import subprocess

import numpy as np
from harness import PRELOADING, ProgramTest, noise

RESUME = ("step", "--resume", "ck", "--grads", "g", "--out", "new")


class Damage(ProgramTest):
    def setUp(self):
        super().setUp()
        self.save("p", {"b": noise(4), "w": noise(6, 4)})
        self.save("g", {"b": noise(4, seed=1), "w": noise(6, 4, seed=1)})
        self.succeed(*"step --params p --grads g --out out --checkpoint good".split())
        self.succeed(*"reshard good good --world 2 --shard rows".split())
        self.restore()

    def restore(self):
        shutil.rmtree(self.folder / "ck", ignore_errors=True)
        shutil.copytree(self.folder / "good", self.folder / "ck")
        self.manifest = self.folder / "ck/manifest.json"
        self.last = max(self.folder.glob("ck/rank-*"))

    def refuse_everywhere(self, cause):
        self.refuse(cause, *RESUME, "--checkpoint", "ck")
        self.refuse(cause, "inspect", "ck", "--verify")
        self.refuse(cause, "reshard", "ck", "ck", "--world", 3)
        self.restore()

    def test_damaged_files_are_refused_by_name(self):
        self.last.unlink()
        self.refuse_everywhere(f'{self.last.name}": No such file')
        self.last.write_bytes(self.last.read_bytes()[:-1])
        self.refuse_everywhere(f'{self.last.name}": it is truncated')
        self.last.write_bytes(self.last.read_bytes()[:-2] + b"!!")
        self.refuse_everywhere('"momentum/w" is damaged: its checksum is wrong')
        shutil.copy(min(self.folder.glob("ck/rank-*")), self.last)
        self.refuse_everywhere('it is the file of rank "0"; expected 1')
        self.succeed("reshard", "good", "later", "--world", 2)
        shutil.copy(max(self.folder.glob("later/rank-*")), self.last)
        self.refuse_everywhere("two different saves")
        shutil.copy(self.folder / "later/manifest.json", self.manifest)
        self.refuse_everywhere("two different saves")
        self.manifest.write_text(self.manifest.read_text()[:300])
        self.refuse_everywhere('manifest.json": its JSON is malformed')
        self.manifest.write_text("[" * 33 + "]" * 33)
        self.refuse_everywhere("more than 32 deep")
        self.manifest.unlink()
        self.refuse_everywhere("it has no manifest.json")
        os.truncate(self.manifest, 100_000_001)
        self.assertIn("at most 100 MB", self.call("inspect", "ck").stderr)

    def test_a_checkpoint_without_its_rank_files_is_not_taken_for_a_model(self):
        for file in self.folder.glob("ck/rank-*"):
            file.unlink()
        shutil.copy(self.folder / "p", self.folder / "ck/out.safetensors")
        self.refuse_everywhere("No such file")

    def test_a_wrong_manifest_is_refused_by_field(self):
        moments = {"weight": "F32", "momentum": "F32", "second_moment": "F32"}
        for index, change, cause in [
            (None, {"version": 3}, "format version is 3, which a newer kmuon wrote"),
            (None, {"format": "other"}, '"format" is "other"'),
            (None, {"world": 10**9}, "expected 1 to 1048576"),
            (None, {"steps": -1}, '"steps" is -1'),
            (None, {"save_id": "../../../../good"}, "16 hexadecimal digits"),
            (None, {"settings": {}}, '"settings.groups" is missing'),
            (0, {"clock": 0}, '"b": it has momentum, second_moment in fp32, but a clock of 0'),
            (0, {"name": "w"}, 'two parameters named "w"'),
            (0, {"buffers": {"weight": "F32", "momentum": "F32"}}, "expected momentum, second"),
            (0, {"buffers": moments | {"max_second_moment": "F32"}}, "lacks the buffer"),
            (1, {"clock": 0, "buffers": {"weight": "F32"}}, "which the manifest does not list"),
            (1, {"role": "adamw", "buffers": moments}, "its role is adamw, but its group"),
            (1, {"shape": [6, 2**40]}, '"weight/w" has shape [3, 4]'),
            (1, {"dtype": "F64", "buffers": {"weight": "F64", "momentum": "F64"}}, "has type F32"),
            (1, {"ranks": [0, 7]}, "distinct ranks below 2"),
            (1, {"output_axes": [0], "input_axes": [0]}, "distinct axes of its shape"),
            (1, {"complex": True}, "the manifest gives [3, 4, 2]"),
            (1, {"shapes": {"left": [2]}}, '"shapes.left" is of no state'),
            (1, {"holders": {"momentum": 0}}, "no state with a shape of its own"),
            (1, {"shapes": {"momentum": [2]}, "holders": {"momentum": 2}}, "a rank below 2"),
        ]:
            with self.subTest(cause):
                manifest = json.loads(self.manifest.read_text())
                (manifest if index is None else manifest["parameters"][index]).update(change)
                del manifest["checksum"]
                self.manifest.write_text(json.dumps(manifest))
                self.refuse_everywhere(cause)
            self.restore()

    def test_any_change_to_a_manifest_is_refused_but_not_a_new_spelling(self):
        text = self.manifest.read_text()
        for old, new in [('"lr": 0.001', '"lr": 0.003'), ('"steps": 1', '"steps": 3')]:
            self.manifest.write_text(text.replace(old, new, 1))
            self.refuse_everywhere('manifest.json": it is damaged: its checksum is wrong')
        manifest = json.loads(text.replace("0.001", "1e-3"))
        respelled = json.dumps(dict(reversed(manifest.items())), indent=4).replace("\n", "\r\n")
        self.manifest.write_text("\ufeff" + respelled, "utf-8")
        self.succeed(*RESUME)
        del manifest["checksum"]
        self.manifest.write_text(json.dumps(manifest))
        self.succeed(*RESUME)
        self.assertIn("the manifest has none", self.call("inspect", "ck", "--verify").stdout)
        self.succeed("reshard", "ck", "ck", "--world", 1)
        self.assertIn("checksum", json.loads(self.manifest.read_text()))

    def test_bad_calls_are_refused_by_cause(self):
        self.refuse('"b": its buffers are momentum, second_moment in fp32', *RESUME, "--amsgrad")
        self.refuse('"w": its role is muon', *RESUME, "--adamw", "w")
        self.refuse("Exactly 1 option", *RESUME, "--params", "p")
        self.refuse("it is not a folder", *RESUME, "--checkpoint", "p")
        self.refuse("expected a checkpoint's folder", "reshard", "p", "new", "--world", 2)
        self.refuse("does not divide into 4", *"reshard ck new --world 2 --shard units:4".split())
        self.refuse("has diverged", *RESUME, "--checkpoint", "ck", "--lr", "1e39", status=1)
        for out, folder in (("x", "x/"), ("ck/manifest.json", "x"), (self.last, "x")):
            self.refuse("would replace the checkpoint", *RESUME[:-1], out, "--checkpoint", folder)
        (self.folder / "manifest.json").write_text('{"name": "my web app"}')
        self.refuse("it is not kmuon's", *RESUME, "--checkpoint", ".")

    def test_a_save_is_refused_while_another_has_the_lock(self):
        with open(self.folder / "ck/.kmuon-lock", "w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            self.refuse("another save is writing there", *RESUME, "--checkpoint", "ck", status=1)
        self.succeed(*RESUME, "--checkpoint", "ck")
        self.assertEqual(len(os.listdir(self.folder / "ck")), 2)

    def paused_save(self, world, call, locks):
        """It stands still before that one of its calls, or has ended."""
        env = {"LD_PRELOAD": os.environ["KMUON_FAULTS"], "FAULT": "stop", "FAULT_AT": str(call)}
        process = subprocess.Popen(
            [os.environ["KMUON"], "reshard", "good", "ck", "--world", str(world)],
            cwd=self.folder,
            env=os.environ | env | PRELOADING | {"LOCKS": locks},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.kill)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return process

    def overlap(self, first_call, second_call, locks):
        saves = [self.paused_save(1, first_call, locks), self.paused_save(2, second_call, locks)]
        errors = []
        for save in saves:
            save.send_signal(signal.SIGCONT)
            errors.append(save.communicate(timeout=300)[1])
            world = self.succeed("inspect", "ck", "--verify")["world"]
        self.assertEqual([save.returncode for save in saves], [1 if errors[0] else 0, 0], errors)
        self.assertRegex(errors[0], "^$|a later save has taken over the folder")
        return world

    def test_saves_that_overlap_without_locks_leave_a_checkpoint(self):
        # The first one is at its draft, its data, its rename, and its removal of the old files.
        for first, second in ((1, 7), (5, 1), (5, 99), (11, 1), (11, 7), (12, 99), (13, 7)):
            with self.subTest(first=first, second=second):
                self.assertEqual(self.overlap(first, second, "off" if second > 1 else "local"), 2)
        self.succeed(*RESUME, "--checkpoint", "ck")
        self.assertEqual(len(os.listdir(self.folder / "ck")), 2)

    def test_killed_saves_do_not_pile_up(self):
        env = {"LD_PRELOAD": os.environ["KMUON_FAULTS"], "FAULT": "kill", "FAULT_AT": "7"}
        for locks in ("on", "off", "local"):
            self.call(*RESUME, "--checkpoint", "ck", env=env | PRELOADING | {"LOCKS": locks})
            self.assertEqual(len(os.listdir(self.folder / "ck")), 6)  # with the draft and the lock

    def test_a_save_touches_only_its_own_files_in_its_own_folder(self):
        self.save("p", {"../../x": noise(2, 2), "/tmp/y": np.arange(2)})
        self.save("g", {})
        for name in ("notes.txt", "rank-00000.safetensors", "model.safetensors"):
            (self.folder / "ck" / name).write_text("mine")
        (self.folder / f"ck/rank-00009-{'0' * 16}.safetensors").symlink_to("../p")
        self.manifest.unlink()
        self.manifest.symlink_to("../good/manifest.json")
        outside = {k: v for k, v in self.contents().items() if "ck" not in k.parts[-2:]}
        self.succeed(*"step --params p --grads g --out ck/out --checkpoint ck".split())
        after = self.contents()
        self.assertEqual({k: v for k, v in after.items() if "ck" not in k.parts[-2:]}, outside)
        self.assertEqual(list(after.values()).count(b"mine"), 3)
        self.assertEqual(len(os.listdir(self.folder / "ck")), 6)

    def test_a_save_that_is_killed_or_runs_out_of_room_at_any_call_leaves_a_checkpoint(self):
        for fault in ("kill", "full"):
            steps = []
            for call in itertools.count(1):
                self.restore()
                env = {
                    "LD_PRELOAD": os.environ["KMUON_FAULTS"],
                    "FAULT": fault,
                    "FAULT_AT": str(call),
                }
                result = self.call(*RESUME, "--checkpoint", "ck", env=env | PRELOADING)
                steps.append(self.succeed("inspect", "ck", "--verify")["steps"])
                if result.returncode == 0:
                    break
                if fault == "full" and steps[-1] == 1:
                    self.assertIn("No space left on device", result.stderr)
                    self.assertEqual(len(os.listdir(self.folder / "ck")), 3)
                    continue
                self.succeed(*RESUME, "--checkpoint", "ck")
                self.assertEqual(len(os.listdir(self.folder / "ck")), 2)
            # Five pieces, the header, the manifest, four syncs and the rename come first.
            self.assertEqual(steps, [1] * 12 + [2] * (len(steps) - 12))
            self.assertGreater(len(steps), 12)
