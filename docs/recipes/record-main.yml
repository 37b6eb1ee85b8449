# Stores a run for each push to main and shares it through refs/evalgate/runs, for
# `evalgate history`, `evalgate bisect` and the reports on later pull requests.
name: evalgate record

on:
  push:
    branches: [main]

permissions: {}

jobs:
  record:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write # for refs/evalgate/runs
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/evalgate@main
        with:
          history: write
          report-only: true # the change is already merged
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
