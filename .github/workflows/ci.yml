name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: .ci/run

  # Set up as docs/installing.md tells users without `make` to.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: macos-latest, bin: .venv/bin}
          - {os: windows-latest, bin: .venv/Scripts}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    env:
      TTT_DEVICE: cpu # hosted Macs report a GPU that cannot be used
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: python -m venv .venv
      - run: ${{ matrix.bin }}/python -m pip install --editable ".[dev]"
      - run: ${{ matrix.bin }}/ttt-study run
      - run: ${{ matrix.bin }}/python -X utf8 -m pytest
