name: Benchmarks

on:
  pull_request:
    paths: ["src/**", "bench/**", setup.py]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      OPTIONS: --size 0.2 --no-peers --benchmark-storage ${{ github.workspace }}/results
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/checkout@v5
        with:
          path: head
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Time the base
        run: make -C base bench ARGS="$OPTIONS --benchmark-save base"
      - name: Time the head, and fail if a workload's best time is a quarter longer
        run: |
          make -C head bench ARGS="$OPTIONS --benchmark-save head \
            --benchmark-compare 0001 --benchmark-compare-fail min:25%"
      - name: Report both
        if: ${{ !cancelled() }}
        run: |
          {
            echo '```'
            head/.venv/bin/pytest-benchmark --storage results compare --columns min,median
            echo '```'
          } >> "$GITHUB_STEP_SUMMARY"
