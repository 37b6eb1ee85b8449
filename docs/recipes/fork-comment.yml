# Posts the comment for pull requests from forks, whose own runs cannot write.
# It takes effect once it is on the default branch.
name: evalgate fork comment

# This job can write, so it must never check out or run anything from the pull request.
on: # zizmor: ignore[dangerous-triggers] the fork's result is only read, as data
  workflow_run:
    workflows: [evalgate] # the `name` of the workflow that runs the Action
    types: [completed]

permissions: {}

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && github.event.workflow_run.head_repository.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      actions: read # for the artifacts
      pull-requests: write # for the comment
    steps:
      - name: Install evalgate
        run: pipx install git+https://github.com/OWNER/evalgate@main
      - uses: actions/download-artifact@v8
        with:
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
          pattern: evalgate-result-${{ github.event.workflow_run.run_attempt }}-*
          path: ${{ runner.temp }}/results
      - name: Post the comment
        env:
          GITHUB_TOKEN: ${{ github.token }}
        # The fork decides how many results there are, so post no more than ten.
        run: |
          shopt -s nullglob
          results=("$RUNNER_TEMP"/results/{,*/}result.json)
          for result in "${results[@]:0:10}"; do
            if [[ -f $result ]]; then evalgate comment "$result"; fi
          done
