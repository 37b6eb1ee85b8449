name: evalgate
description: Runs your LLM evaluation suites and fails only when a stable case regresses.
branding:
  icon: check-circle
  color: green

inputs:
  working-directory:
    description: The folder that holds evalgate.toml. With none there or above, every one below is checked.
    default: .
  config:
    description: Configuration files or their folders, from `working-directory`, separated by commas or lines.
    default: ""
  suites:
    description: The suites to check, separated by commas, spaces or lines. By default, all.
    default: ""
  base:
    description: The revision to compare with. By default, the one that the event implies.
    default: ""
  fail-on:
    description: Further verdicts that block, from `removed`, `changed`, `drifted`, `weaker` and `unguarded`.
    default: ""
  fail-on-inconclusive:
    description: Whether a run that could not be measured blocks.
    default: "true"
  report-only:
    description: Report regressions without failing. A bad configuration still fails.
    default: "false"
  quick:
    description: One trial of each stable case, as the hook makes. What fails is confirmed as usual.
    default: "false"
  explain:
    description: On a regression, find and annotate the lines that caused it. This makes more calls.
    default: "false"
  max-calls:
    description: Stop after this many calls. What is left unmeasured is inconclusive.
    default: ""
  max-cost:
    description: Stop before spending more dollars than this. It needs a `price`, or the extra `prices`.
    default: ""
  fresh:
    description: Make real calls only, whatever `reuse` says. A scheduled run always does.
    default: "false"
  cache:
    description: Whether to cache the answers of suites with `reuse`. With `auto`, a public repository caches only each pull request's own.
    default: auto
  comment:
    description: Whether to post the pull-request comment.
    default: "true"
  comment-key:
    description: Keeps this job's comment apart from that of a job with the same folder and suites.
    default: ""
  history:
    description: Runs shared through the git remote. `none`, `read`, or `write` to add this one.
    default: read
  artifact:
    description: Whether to attach the result and the HTML report. Enterprise Server needs `false`.
    default: "true"
  shard:
    description: I/N. Screens that share of the cases and leaves the verdict to `join-shards`.
    default: ""
  join-shards:
    description: Give the verdict from what this run's `shard` jobs measured.
    default: "false"
  extras:
    description: Optional parts to install, from `prices`, `embeddings` and `xlsx`.
    default: ""
  token:
    description: Posts the comment, and fetches the base and shared runs.
    default: ${{ github.token }}

outputs:
  result:
    description: "`pass`, `regressed`, `blocked`, `inconclusive` or `skipped`; empty without a verdict."
    value: ${{ steps.evaluate.outputs.result }}
  regressed:
    description: The number of cases that regressed.
    value: ${{ steps.evaluate.outputs.regressed }}
  fixed:
    description: The number of cases that were fixed.
    value: ${{ steps.evaluate.outputs.fixed }}
  result-file:
    description: The path of the result, as JSON.
    value: ${{ steps.evaluate.outputs.result-file }}

# What the Action decides is in evalgate/integrations/github_action.py.
runs:
  using: composite
  steps:
    - name: Look for a Python
      id: found
      shell: sh
      run: |
        for name in python3 python /usr/bin/python3; do
          if "$name" -I -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "python=$(command -v "$name")" >>"$GITHUB_OUTPUT"
            break
          fi
        done

    - name: Get a Python for evalgate
      id: python
      if: steps.found.outputs.python == ''
      uses: actions/setup-python@v7
      with:
        python-version: "3.13"
        update-environment: false

    - name: Install evalgate
      id: install
      shell: sh
      env:
        JOB_PYTHON: ${{ steps.found.outputs.python }}
        FETCHED_PYTHON: ${{ steps.python.outputs.python-path }}
        REPOSITORY_IS_PRIVATE: ${{ github.event.repository.private }}
        EVALGATE_INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        EVALGATE_INPUT_CONFIG: ${{ inputs.config }}
        EVALGATE_INPUT_SUITES: ${{ inputs.suites }}
        EVALGATE_INPUT_BASE: ${{ inputs.base }}
        EVALGATE_INPUT_FAIL_ON: ${{ inputs.fail-on }}
        EVALGATE_INPUT_FAIL_ON_INCONCLUSIVE: ${{ inputs.fail-on-inconclusive }}
        EVALGATE_INPUT_REPORT_ONLY: ${{ inputs.report-only }}
        EVALGATE_INPUT_QUICK: ${{ inputs.quick }}
        EVALGATE_INPUT_EXPLAIN: ${{ inputs.explain }}
        EVALGATE_INPUT_MAX_CALLS: ${{ inputs.max-calls }}
        EVALGATE_INPUT_MAX_COST: ${{ inputs.max-cost }}
        EVALGATE_INPUT_FRESH: ${{ inputs.fresh }}
        EVALGATE_INPUT_CACHE: ${{ inputs.cache }}
        EVALGATE_INPUT_COMMENT: ${{ inputs.comment }}
        EVALGATE_INPUT_COMMENT_KEY: ${{ inputs.comment-key }}
        EVALGATE_INPUT_HISTORY: ${{ inputs.history }}
        EVALGATE_INPUT_ARTIFACT: ${{ inputs.artifact }}
        EVALGATE_INPUT_SHARD: ${{ inputs.shard }}
        EVALGATE_INPUT_JOIN_SHARDS: ${{ inputs.join-shards }}
        EVALGATE_INPUT_EXTRAS: ${{ inputs.extras }}
      run: |
        # That Python finds its library only in the tool cache's usual place, which a container moves.
        [ -z "$FETCHED_PYTHON" ] ||
          export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${FETCHED_PYTHON%/bin/*}/lib"
        "${JOB_PYTHON:-$FETCHED_PYTHON}" -I "$GITHUB_ACTION_PATH/evalgate/integrations/github_action.py" prepare

    - name: Download the shards
      if: inputs.join-shards == 'true'
      uses: actions/download-artifact@v8
      with:
        pattern: ${{ steps.install.outputs.shards }}-*
        path: ${{ steps.install.outputs.folder }}/shards
        merge-multiple: true

    - name: Restore the branch's answers
      if: steps.install.outputs.branch-key != ''
      # Without them, the calls are paid for again.
      continue-on-error: true
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.install.outputs.answers }}
        key: ${{ steps.install.outputs.branch-key }}
        restore-keys: ${{ steps.install.outputs.any-branch-key }}

    - name: Restore the pull request's answers
      if: steps.install.outputs.pull-key != ''
      continue-on-error: true
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.install.outputs.answers }}
        key: ${{ steps.install.outputs.pull-key }}
        restore-keys: ${{ steps.install.outputs.pull-key }}

    - name: Evaluate
      id: evaluate
      shell: sh
      env:
        EVALGATE_FOLDER: ${{ steps.install.outputs.folder }}
        EVALGATE_GIT_TOKEN: ${{ inputs.token }}
        GITHUB_TOKEN: ${{ inputs.token }}
        EVALGATE_PULL_REQUEST: ${{ github.event.pull_request.number }}
      run: sh "$EVALGATE_FOLDER/evaluate.sh"

    - name: Save the answers
      if: steps.install.outputs.save-key != '' && steps.evaluate.outputs.has-answers == 'true'
      continue-on-error: true
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.install.outputs.answers }}
        key: ${{ steps.install.outputs.save-key }}

    - name: Attach the result
      if: steps.evaluate.outputs.result-file != '' && (inputs.artifact == 'true' || inputs.shard != '')
      # A full artifact store must not alter the verdict. A lost shard is noticed by the join.
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.install.outputs.artifact }}
        path: ${{ steps.install.outputs.folder }}/out
        overwrite: true

    - name: Give the verdict
      shell: sh
      env:
        EXIT_CODE: ${{ steps.evaluate.outputs.exit-code }}
      run: exit "${EXIT_CODE:-4}"
