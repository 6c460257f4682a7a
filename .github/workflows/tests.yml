name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.12", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install -e ".[dev]"
      - run: python -m pytest -n 2
      - name: Simulate the CUDA kernel
        if: runner.os == 'Linux'
        run: python -m pytest -n 2 -m gpu_simulation
      - name: Lint and check types
        if: runner.os == 'Linux' && matrix.python == '3.14'
        run: |
          ruff check .
          ruff format --check .
          mypy
