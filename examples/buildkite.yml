# A matrix in two shards, merged and compared with a baseline. See docs/ci.md.
# The uploaded run folders hold no secrets or private prompts, but they name hosts and users. See docs/security.md.
#
# Variables: ORCHESTRATOR_GIT_URL   such as https://git.example.com/orchestrator.git@COMMIT
#            BASELINE_BUILD         optional: the UUID of the build to compare with
# Secrets:   SSH_KEY, SSH_KNOWN_HOSTS
# The topology says: ssh: {key: ../.ci-ssh/key, known_hosts: ../.ci-ssh/known_hosts}
# `$$` leaves a variable to the job's shell.
env:
  PLAYBOOK: ci/playbook.yaml
  TOPOLOGY: ci/topology.yaml

steps:
  - label: "shard {{matrix.shard}}"
    key: shards
    matrix:
      setup:
        shard: ["1", "2"]
    env:
      SHARD: "{{matrix.shard}}"
      # Shards run at the same time, so each has hosts of its own.
      HOSTS_1: ci@gpu-1.example.com,ci@gpu-2.example.com
      HOSTS_2: ci@gpu-3.example.com,ci@gpu-4.example.com
    # A second build on the same hosts would find their GPUs taken.
    concurrency: 1
    concurrency_group: "serving-hosts/{{matrix.shard}}"
    timeout_in_minutes: 90
    artifact_paths: "shards/**/*"
    command: |
      set -eu
      python3 -m venv .venv
      . .venv/bin/activate
      pip install "git+$${ORCHESTRATOR_GIT_URL:?set this variable}"
      HOSTS=$$(printenv "HOSTS_$$SHARD")
      mkdir -p -m 700 .ci-ssh
      (umask 077; buildkite-agent secret get SSH_KEY > .ci-ssh/key)
      buildkite-agent secret get SSH_KNOWN_HOSTS > .ci-ssh/known_hosts
      clean_up() {
        status=$$?
        orchestrator down "$$TOPOLOGY" --hosts "$$HOSTS" || status=3
        rm -rf .ci-ssh
        exit "$$status"
      }
      trap clean_up EXIT
      trap 'exit 130' INT TERM
      orchestrator matrix run "$$PLAYBOOK" --topology "$$TOPOLOGY" --hosts "$$HOSTS" \
        --shard "$$SHARD/2" --budget 45m --wait --out "shards/$$SHARD"

  - label: report
    key: report
    depends_on: shards
    allow_dependency_failure: true
    timeout_in_minutes: 15
    artifact_paths: "merged/**/*"
    command: |
      set -eu
      python3 -m venv .venv
      . .venv/bin/activate
      pip install "git+$${ORCHESTRATOR_GIT_URL:?set this variable}"
      buildkite-agent artifact download "shards/**/*" .
      status=0
      orchestrator matrix merge shards/* --out merged || status=$$?
      buildkite-agent annotate --context matrix < merged/summary.md
      if [ -n "$${BASELINE_BUILD:-}" ]; then
        mkdir -p baseline
        buildkite-agent artifact download "merged/**/*" baseline --build "$$BASELINE_BUILD"
        orchestrator matrix compare baseline/merged merged --threshold 5% || status=$$?
      fi
      exit "$$status"

  - label: junit
    depends_on: report
    allow_dependency_failure: true
    plugins:
      - junit-annotate#v2.4.1:
          artifacts: merged/junit.xml
