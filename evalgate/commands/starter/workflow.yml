name: $name

# Leave out `paths:`, which keeps a required check waiting. Set `watch` in evalgate.toml instead.
on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  $job:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@v7
        with:
          $checkout
      $steps
      - uses: $action
        with:
          $inputs
          explain: true # on a regression, spend more calls to name the lines at fault
        $env
