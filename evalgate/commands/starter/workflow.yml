name: evalgate

# Leave out `paths:`, which keeps a required check waiting. Set `watch` in evalgate.toml instead.
on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  evalgate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # If the suites call your own code, set up its language and dependencies here.
      - uses: OWNER/evalgate@main
        with:
          working-directory: .
          explain: true # on a regression, spend more calls to name the lines at fault
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
