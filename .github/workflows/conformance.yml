# A job for each device and shard, and a last one that merges them. Copy it, and list your own devices.
name: conformance

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  run:
    strategy:
      fail-fast: false
      matrix:
        target:
          - { name: cpu-oldest, device: cpu, runner: ubuntu-latest, install: "jax==0.10.0" }
          - { name: cpu-newest, device: cpu, runner: ubuntu-latest, install: jax }
          # - { name: gpu, device: gpu, runner: your-gpu-runner, install: "jax[cuda13]" }
          # - { name: tpu, device: tpu, runner: your-tpu-runner, install: "jax[tpu]" }
        shard: [1, 2, 3]
    name: ${{ matrix.target.name }} ${{ matrix.shard }}/3
    runs-on: ${{ matrix.target.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install . "${{ matrix.target.install }}"
      - run: jax-conformance --device=${{ matrix.target.device }} --shard=${{ matrix.shard }}/3 --strict --out=results
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: results-${{ matrix.target.name }}-${{ matrix.shard }}
          path: results

  report:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install .
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          path: shards
      - name: Merge the shards; a gap is marked in the report, and fails this step
        run: |
          jax-conformance report shards --out=report/report.html || true
          jax-conformance report shards --out=report/report.md
      - name: Show the report
        if: always()
        # A step summary holds at most 1 MiB.
        run: head -c 1000000 report/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: report
          path: report
