"""Models as they are published: folders of shards, and links into a cache."""

import json
import os

import numpy as np
from harness import ProgramTest, noise

SHARDS = {
    "model-00001-of-00002.safetensors": {"a": noise(6, 4), "b": noise(4)},
    "model-00002-of-00002.safetensors": {"c": noise(8, 6)},
}
INDEX = "m/model.safetensors.index.json"


class Models(ProgramTest):
    def setUp(self):
        super().setUp()
        for folder in ("m", "cache"):
            (self.folder / folder).mkdir()
        for number, (file, tensors) in enumerate(SHARDS.items()):
            self.save(f"cache/{number}", tensors, {"format": "pt"})
            os.symlink(f"../cache/{number}", self.folder / "m" / file)
        self.places = {name: file for file, tensors in SHARDS.items() for name in tensors}
        self.write_index(self.places)
        self.save("whole", {k: v for part in SHARDS.values() for k, v in part.items()})

    def write_index(self, places):
        (self.folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))

    def test_a_folder_or_its_index_is_one_model(self):
        listed = self.succeed("inspect", "whole") | {"metadata": {"format": "pt"}}
        planned = self.succeed("plan", "whole", "--world", 2)
        self.save("m/consolidated.safetensors", {"other": noise(2)})
        for path in ("m", "m/", INDEX):
            self.assertEqual(self.succeed("inspect", path), listed)
            found = self.succeed("plan", path, "--world", 2)
            self.assertEqual(found | {"planning_seconds": 0}, planned | {"planning_seconds": 0})

    def test_the_index_decides_which_tensors_there_are_and_where(self):
        first, second = sorted(SHARDS)
        stale = {"c": noise(2, 2), "unlisted": noise(9, 9)}
        self.save("cache/0", SHARDS[first] | stale)
        self.save("cache/1", SHARDS[second] | {"a": noise(3, 3), "unlisted": noise(1)})
        for command in (["inspect"], ["plan", "--world", 2]):
            found, expected = (self.succeed(*command, path) for path in ("m", "whole"))
            self.assertEqual(found | {"planning_seconds": 0}, expected | {"planning_seconds": 0})

    def test_a_folder_without_an_index_needs_one_file(self):
        (self.folder / INDEX).unlink()
        self.refuse('name one of "m/model-00001-of-00002.safetensors", "m/', "inspect", "m")
        (self.folder / "m" / max(SHARDS)).unlink()
        self.assertEqual(list(self.succeed("inspect", "m")["tensors"]), ["a", "b"])
        self.refuse("without safetensors files", "inspect", "cache")

    def test_a_wrong_index_is_refused_by_cause(self):
        first = min(SHARDS)
        for cause, change in [
            ('lacks tensor "c"', {"c": first}),
            ('absent": No such file', {"c": "absent"}),
            ("a file in the index's folder", {"c": "../whole"}),
            ("a file in the index's folder", {"c": "/whole"}),
            ("expected a string", {"c": 3}),
        ]:
            self.write_index(self.places | change)
            self.refuse(cause, "inspect", "m")
        self.write_index({})
        self.refuse("lists no tensor", "plan", "m", "--world", 2)
        (self.folder / INDEX).write_text("{}")
        self.refuse('"weight_map" is missing', "inspect", INDEX)

    def test_other_commands_name_the_files_to_use(self):
        files = ", ".join(f'"m/{file}"' for file in SHARDS)
        for path in ("m", INDEX):
            self.refuse(files, "orthogonalize", path, "out")
            self.refuse(files, "step", "--params", path, "--grads", "whole", "--out", "out")
            self.refuse(files, "step", "--params", "whole", "--grads", path, "--out", "out")
            self.refuse(files, "step", "--resume", path, "--grads", "whole", "--out", "out")
            self.refuse(files, "reshard", path, "out", "--world", 2)
        self.succeed(*"step --params whole --grads whole --out out --checkpoint ck".split())
        self.refuse("is a checkpoint", "plan", "ck", "--world", 2)

    def test_a_link_that_is_also_an_input_is_replaced_and_its_target_kept(self):
        cached = self.folder / "cache/0"
        cached.chmod(0o444)
        before, link = cached.read_bytes(), self.folder / "link"
        for command in (
            "orthogonalize link link",
            "orthogonalize cache/0 link",
            "step --params link --grads link --out link",
            "step --params whole --grads link --out ./link",
        ):
            link.unlink(missing_ok=True)
            link.symlink_to("cache/0")
            self.succeed(*command.split())
            self.assertEqual(cached.read_bytes(), before)
            self.assertFalse(link.is_symlink())
            self.assertEqual(link.stat().st_mode & 0o777, 0o444)
            self.assertFalse(np.array_equal(self.load("link")["a"], self.load("cache/0")["a"]))

    def test_any_other_link_keeps_pointing_at_the_result(self):
        (self.folder / "link").symlink_to("cache/0")
        self.succeed("orthogonalize", "whole", "link")
        self.assertEqual(sorted(self.load("cache/0")), ["a", "b", "c"])
