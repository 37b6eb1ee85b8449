name: CI

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/install-tools
      - run: make test test-slow
        env:
          EVALGATE_REQUIRE_TOOLS: "1"
      # The oldest libraries have no builds for the newer Pythons.
      - if: matrix.python == '3.11'
        run: make test-lowest
        env:
          EVALGATE_REQUIRE_TOOLS: "1"
