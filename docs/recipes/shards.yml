# Screens a large suite on four machines, then gives one verdict and one comment.
# Make only the `evalgate` job a required check.
name: evalgate

on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: [1/4, 2/4, 3/4, 4/4]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/evalgate@main
        with:
          shard: ${{ matrix.shard }}
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

  evalgate:
    needs: shard
    # Without this, a failed shard would skip the job, and a skipped job counts as passed.
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/evalgate@main
        with:
          join-shards: true
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }} # suspects are confirmed here
