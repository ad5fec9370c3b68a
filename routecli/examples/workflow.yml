# Writes a monthly spend report, and checks the gates on pull requests that change a routing policy
# or a LiteLLM config.
#
# routecli is not on PyPI. Set the repository variable ROUTECLI_SOURCE to a source that pip can
# install: git+https://HOST/OWNER/routecli@COMMIT, or a path in this repository.
# For pull requests from forks, which may get no variables, write it under `env` below instead.
name: routecli

on:
  schedule:
    - cron: "17 6 2 * *" # On the 2nd, when last month has ended in every time zone.
  workflow_dispatch:
    inputs:
      month:
        description: The month to report on, such as 2026-12
        default: last
  pull_request:
    paths: ["policies/**", routecli.yaml, litellm_config.yaml]

permissions:
  contents: read

env:
  ROUTECLI_SOURCE: ${{ vars.ROUTECLI_SOURCE }}
  LITELLM_CONFIG: litellm_config.yaml # Set the same path under `paths` above.

jobs:
  report:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install routecli
        run: pip install "${ROUTECLI_SOURCE:?Set this repository variable.}"
      # Add a step that downloads your logs to the `workloads` paths in routecli.yaml.
      - name: Write the report
        env:
          MONTH: ${{ inputs.month || 'last' }}
        # The runner is discarded after this command, so nothing would read its scan cache.
        run: routecli report --no-cache --month "$MONTH" -o "$RUNNER_TEMP/reports/"
      - name: Add the report to the job summary
        if: ${{ !cancelled() }} # The report is written even when a gate fails.
        run: cat "$RUNNER_TEMP"/reports/*/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: routecli-report
          path: ${{ runner.temp }}/reports/

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # The merge commit, and its first parent: the base branch.
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install routecli
        run: pip install "${ROUTECLI_SOURCE:?Set this repository variable.}"
      # Add the step that downloads your logs here too. A pull request from a fork gets no secrets.
      - name: Check the gates
        # These thresholds suit the example. Set yours here or under `gates` in routecli.yaml.
        # The scan cache stays enabled, because each `compare` reads the same logs.
        run: |
          git worktree add --quiet --detach "$RUNNER_TEMP/base" HEAD^1
          exit_code=0
          check_gates() { # The arguments are a path, and then its gates.
            local output against=()
            output=$(mktemp -d "$RUNNER_TEMP/run.XXXXXX")
            # If the base branch's version is missing or invalid, only the diff is omitted.
            routecli compare "$RUNNER_TEMP/base/$1" -o "$output/base.json" || true
            if [ -f "$output/base.json" ]; then
              against=(--against "$output/base.json")
            fi
            routecli compare "$@" "${against[@]}" -o "$output/gate.md" || exit_code=1
            if [ -f "$output/gate.md" ]; then
              { cat "$output/gate.md"; echo; } >> "$RUNNER_TEMP/gate.md"
            fi
          }
          has_changed() { ! git diff --quiet HEAD^1 HEAD -- "$@"; }
          if [ -f "$LITELLM_CONFIG" ] && has_changed "$LITELLM_CONFIG" routecli.yaml; then
            check_gates "$LITELLM_CONFIG" --min-saving 0% --max-quality-drop 2%
          fi
          if [ -d policies ] && has_changed policies routecli.yaml; then
            check_gates policies --min-saving 10% --max-quality-drop 10%
          fi
          exit "$exit_code"
      - name: Add the report to the job summary
        if: ${{ !cancelled() }}
        env:
          IS_FORK: ${{ github.event.pull_request.head.repo.full_name != github.repository }}
        run: |
          if [ -f "$RUNNER_TEMP/gate.md" ]; then
            cat "$RUNNER_TEMP/gate.md" >> "$GITHUB_STEP_SUMMARY"
            exit 0
          fi
          message="No gate was checked. The log of the failed step has the error. If no step failed,"
          message+=" set LITELLM_CONFIG in this workflow to the path of the changed config."
          if [ "$IS_FORK" = true ]; then
            message+=" This pull request is from a fork, so it gets no secrets and may get no"
            message+=" variables: it cannot download private logs or rely on vars.ROUTECLI_SOURCE."
            message+=" Push its branch to this repository, or commit a workload from"
            message+=" 'routecli import --drop-text' and write ROUTECLI_SOURCE in the workflow."
          fi
          echo "$message" >> "$GITHUB_STEP_SUMMARY"
          echo "::error::$message"
          exit 1
      - name: Comment on the pull request
        # A pull request from a fork has no permission to comment.
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        # Updates this workflow's previous comment, identified by its author and heading.
        run: |
          [ -f "$RUNNER_TEMP/gate.md" ] || exit 0
          issues="repos/$GITHUB_REPOSITORY/issues"
          filter='.user.login == "github-actions[bot]" and (.body | startswith("## Routing "))'
          id=$(gh api "$issues/$NUMBER/comments" --paginate --jq ".[] | select($filter) | .id" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent -X PATCH "$issues/comments/$id" -F "body=@$RUNNER_TEMP/gate.md"
          else
            gh api --silent "$issues/$NUMBER/comments" -F "body=@$RUNNER_TEMP/gate.md"
          fi
