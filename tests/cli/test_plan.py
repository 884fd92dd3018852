from harness import ProgramTest, noise


class Plan(ProgramTest):
    def setUp(self):
        super().setUp()
        self.save("p", {f"w{i}": noise(64, 96) for i in range(8)} | {"bias": noise(100)})

    def test_owners_bytes_and_memory_add_up(self):
        plan = self.succeed("plan", "p", "--world", 4, "--shard", "rows", "--strategy", "owner")
        owners = sorted(sum((tensor["owners"] for tensor in plan["tensors"].values()), []))
        self.assertEqual(owners, [0, 0, 1, 1, 2, 2, 3, 3])
        self.assertEqual(plan["tensors"]["bias"]["strategy"], "adamw")
        matrices = 8 * 64 * 96 * 4
        self.assertEqual(plan["shard_bytes"], 2 * matrices * 3 // 4)
        self.assertEqual(plan["state_bytes"], matrices // 4 + 2 * 25 * 4)
        self.assertEqual((plan["collectives"], plan["exchanges"], plan["balance"]), (1, 2, 1))
        self.assertIn("balance", self.call("plan", "p", "--world", 1024).stdout)

    def test_gram_sums_a_triangle_for_each_run(self):
        flags = "--world 2 --shard cols --strategy gram --runs 3,2 --adamw w[1-7]"
        plan = self.succeed("plan", "p", *flags.split())
        self.assertEqual(plan["tensors"]["w0"]["owners"], [None])
        self.assertEqual((plan["shard_bytes"], plan["gram_bytes"]), (0, 2 * 4 * 64 * 65 // 2))
        self.assertEqual(plan["collectives"], 1 + 2 + 2 * 2)

    def test_two_matrices_get_half_of_the_ranks_each(self):
        flags = "--world 8 --shard rows --adamw w[2-7] --rank-flops 1e8"
        plan = self.succeed("plan", "p", *flags.split())
        owners = [plan["tensors"][name]["owners"] for name in ("w0", "w1")]
        self.assertEqual(owners, [[[0, 3]], [[4, 7]]])
        self.assertIn("4-7", self.call("plan", "p", *flags.split()).stdout)

    def test_a_rank_sends_its_shards_and_its_results(self):
        plan = self.succeed(
            "plan", "p", *"--world 4 --shard rows --strategy owner --rank 3".split()
        )
        self.assertEqual((plan["sent_messages"], plan["sent_bytes"]), (6, 12 * 16 * 96 * 4))

    def test_bad_calls_are_refused_by_cause(self):
        for flags, cause in {
            "--world 0": "--world: it is 0",
            "--world 99999999": "expected 1 to 65536",
            "--world 2 --rank 2": "--rank is 2; expected 0 to 1",
            "--world 2 --shard diagonal": "expected one of replicated, rows",
            "--world 2 --shard units": "as in units:8",
            "--world 2 --shard units:0": "0 units",
            "--world 2 --shard units:8": '"bias": an axis of 100 does not divide into 8',
            "--world 2 --strategy best": "expected one of auto, owner, gram",
            "--world 2 --bucket-bytes 0": "bucket_bytes is 0",
            "--world 2 --rank-flops nan": "nan flops",
        }.items():
            self.refuse(cause, "plan", "p", *flags.split())
