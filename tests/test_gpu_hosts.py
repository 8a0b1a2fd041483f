"""Hosts with several GPUs, on mocks, and what a run says of the software under it."""

import os
import shlex
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import TOY, faulty, only, read_results, result, run_of, saved

from jax_conformance import Backend
from jax_conformance.harness.commands.main import main
from jax_conformance.harness.device import backend as backend_module


def test_each_worker_gets_one_gpu_and_what_needs_several_runs_alone(cli, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 580.65.06\necho 580.65.06\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "nvidia_cublas-13.1.dist-info").mkdir()
    (tmp_path / "nvidia_cublas-13.1.dist-info/METADATA").write_text("Name: nvidia_cublas\nVersion: 13.1\n")
    env = {
        "CHIP": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "3,5",
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "PYTHONPATH": str(tmp_path),
    }
    words = [
        "--suite=tests/fixtures/routed.py",
        "--only=reverse,lax.neg.*int*.jit",
        "--workers=3",
        f"--out={tmp_path}",
    ]
    assert cli("--device=tests/fixtures/chips.py:Gpus", *words, env=env).returncode == 0
    header, cases = read_results(tmp_path)
    assert {case["observed"] for case in cases.values()} == {"ok"}
    first, *split, last = (tmp_path / "opened").read_text().split()
    assert (first, sorted(split), last) == ("3,5", ["3", "3", "5"], "3,5")
    assert (header["versions"]["nvidia-driver"], header["versions"]["nvidia-cublas"]) == ("580.65.06", "13.1")


@pytest.mark.parametrize(
    ("cores", "cards", "workers"),
    [(16, [60e9], 16), (64, [60e9], 20), (64, [6e9, 6e9], 4), (8, [1e9], 1), (8, [None], 4)],
)
def test_the_workers_follow_the_cores_and_the_cards_memory(monkeypatch, cores, cards, workers):
    monkeypatch.setattr(backend_module, "usable_cores", lambda: cores)
    monkeypatch.setattr(backend_module, "host_memory", lambda: 500e9)
    backend = Backend()
    backend.name = "gpu"
    backend.devices = [SimpleNamespace(memory_stats=lambda x=x: x and {"bytes_limit": x}) for x in cards]
    assert backend.workers == workers


@pytest.mark.parametrize(
    ("platform", "capability", "has_it"),
    [("cuda", "9.0", True), ("cuda", "7.5", False), ("rocm", "gfx942", False)],
)
def test_only_a_recent_nvidia_gpu_has_cudnn(monkeypatch, platform, capability, has_it):
    device = SimpleNamespace(device_kind="card", platform=platform, compute_capability=capability)
    monkeypatch.setattr(backend_module, "_open", lambda _: [device])
    assert ("cudnn" in Backend("gpu").features) == has_it


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"environment": {"XLA_FLAGS": "--xla_gpu_autotune_level=0"}}, "XLA_FLAGS"),
        ({"versions": {"jax": "0.10.2", "nvidia-driver": "580"}}, "nvidia-driver"),
    ],
)
def test_shards_on_other_software_are_not_merged_and_diff_says_why(tmp_path, capsys, change, name):
    first, second = run_of(result("a"), shard="1/2"), run_of(result("b"), shard="2/2")
    folders = [str(saved(tmp_path / "1", first)), str(saved(tmp_path / "2", second))]
    assert main(["report", *folders]) == 0
    second.header = replace(second.header, **change)
    saved(tmp_path / "2", second)
    assert main(["report", *folders]) == 2 and f"{name} differs" in capsys.readouterr().err
    saved(tmp_path / "2", replace(first, header=replace(first.header, **change)))
    assert main(["diff", *folders]) == 0 and f"{name}: absent -> " in capsys.readouterr().out


def test_a_rerun_command_carries_the_compilers_flags(cli, tmp_path):
    flags = "--xla_cpu_enable_fast_math=false --xla_cpu_enable_fast_min_max=false"
    cli(faulty("Zoo"), TOY, only(21), "--recheck=0", f"--out={tmp_path}", env={"XLA_FLAGS": flags})
    (case,) = read_results(tmp_path)[1].values()
    assert shlex.split(case["rerun"])[:2] == [f"XLA_FLAGS={flags}", "python"]
