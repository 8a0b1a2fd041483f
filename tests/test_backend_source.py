"""Shards from before and after an edit to a backend's file are not merged."""

import pytest

BACKEND = "from jax_conformance import Backend\n\n\nclass Mine(Backend):\n    workers = 1\n"


@pytest.mark.slow
def test_shards_from_before_and_after_an_edit_are_not_one_run(cli, tmp_path):
    def run(shard, source):
        (tmp_path / "mine.py").write_bytes(source.encode())
        flags = "--only=lax.ceil.float32.jit,lax.floor.float32.jit", f"--shard={shard}/2", "--workers=1"
        assert (
            cli(f"--device={tmp_path}/mine.py:Mine", *flags, f"--out={tmp_path}/all/{shard}").returncode == 0
        )
        return cli("report", tmp_path / "all")

    run(1, BACKEND)
    assert run(2, BACKEND.replace("\n", "\r\n")).returncode == 0
    assert run(2, BACKEND + "    product_bits = 24\n").returncode == 2
