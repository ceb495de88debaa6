version: 1
description: The fake engine passes two requests, and crashes on the third.
topology: topology
engine: custom
command: python3 -m fake_engine --host {{ host }} --port {{ port }} --fake-rank {{ rank }}
serve: {fake-crash-after: 2}
bench: {max-concurrency: 1, random-input-len: 8, random-output-len: 2}
matrix:
  bench.num-prompts: [2, 3]
expect:
  - {when: {bench.num-prompts: 3}, outcome: crash}
timeouts: {stall: 30s}
