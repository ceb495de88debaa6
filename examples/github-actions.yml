# A nightly matrix in two shards, merged and compared with the last good run. See docs/ci.md.
# The uploaded run folders hold no secrets or private prompts, but they name hosts and users. See docs/security.md.
#
# Variables: ORCHESTRATOR_GIT_URL   such as https://git.example.com/orchestrator.git@COMMIT
# Secrets:   SSH_KEY, SSH_KNOWN_HOSTS, and HF_TOKEN for gated models
# The topology says: ssh: {key: ~/.ssh/orchestrator/key, known_hosts: ~/.ssh/orchestrator/known_hosts}
name: serving matrix

# Never on pull requests from forks: a playbook runs commands on your hosts.
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read
  actions: read

# A second run on the same hosts would find their GPUs taken.
concurrency:
  group: serving-hosts
  cancel-in-progress: false

env:
  PLAYBOOK: ci/playbook.yaml
  TOPOLOGY: ci/topology.yaml
  ORCHESTRATOR_GIT_URL: ${{ vars.ORCHESTRATOR_GIT_URL }}

jobs:
  shard:
    runs-on: ubuntu-latest # Or a runner of your own that reaches the hosts.
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include: # Shards run at the same time, so each has hosts of its own.
          - {shard: 1, hosts: "ci@gpu-1.example.com,ci@gpu-2.example.com"}
          - {shard: 2, hosts: "ci@gpu-3.example.com,ci@gpu-4.example.com"}
    env:
      SHARD: ${{ matrix.shard }}
      SHARDS: ${{ strategy.job-total }}
      HOSTS: ${{ matrix.hosts }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install orchestrator
        run: pip install "git+${ORCHESTRATOR_GIT_URL:?set this repository variable}"
      - name: Set up SSH
        id: ssh
        env:
          SSH_KEY: ${{ secrets.SSH_KEY }}
          SSH_KNOWN_HOSTS: ${{ secrets.SSH_KNOWN_HOSTS }}
        run: |
          umask 077
          mkdir -p ~/.ssh/orchestrator
          printf '%s\n' "${SSH_KEY:?set this secret}" > ~/.ssh/orchestrator/key
          printf '%s\n' "${SSH_KNOWN_HOSTS:?set this secret}" > ~/.ssh/orchestrator/known_hosts
      - name: Run the shard
        timeout-minutes: 70
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        # With `exec`, the signal of a cancel reaches orchestrator and not only the shell.
        run: >-
          exec orchestrator matrix run "$PLAYBOOK" --topology "$TOPOLOGY" --hosts "$HOSTS"
          --shard "$SHARD/$SHARDS" --budget 45m --wait --out "shards/$SHARD"
      - name: Clean up the hosts
        if: always() && steps.ssh.outcome == 'success'
        timeout-minutes: 4
        run: orchestrator down "$TOPOLOGY" --hosts "$HOSTS"
      - name: Remove the key
        if: always()
        run: rm -rf ~/.ssh/orchestrator
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shards
          overwrite: true

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install orchestrator
        run: pip install "git+${ORCHESTRATOR_GIT_URL:?set this repository variable}"
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - name: Merge the shards
        run: orchestrator matrix merge shards/* --out merged
      - name: Compare with the last good run
        if: ${{ !cancelled() && hashFiles('merged/summary.json') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          BRANCH: ${{ github.event.repository.default_branch || github.ref_name }}
        run: |
          last=$(gh run list --workflow "$GITHUB_WORKFLOW" --branch "$BRANCH" --status success \
            --limit 1 --json databaseId --jq '.[].databaseId')
          if [ -n "$last" ] && gh run download "$last" --name merged --dir baseline; then
            orchestrator matrix compare baseline merged --threshold 5%
          else
            echo "::warning::There is no baseline, so nothing was compared."
          fi
      # Holds junit.xml for your test reporter, results.csv and report/index.html.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: merged
          path: merged
          overwrite: true
