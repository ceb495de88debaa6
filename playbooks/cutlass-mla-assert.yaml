# vllm-project/vllm#25478: CUTLASS MLA forces a block size of 128. After #25290 made the prefill workspace
# smaller, 128 × the default 1024 sequences no longer fits, and an assert stops start-up.
# The matrix covers what reviewers feared of a fix: running out of memory on a long prompt, and
# decode context parallelism.
version: 1
topology: b200x16-dp-ep
image: {ref: refs/pull/25290/head}
model: deepseek-ai/DeepSeek-V3.1
serve:
  max-model-len: 131072
env:
  VLLM_ATTENTION_BACKEND: CUTLASS_MLA  # Later releases take `attention-backend` under `serve`.
bench:
  num-prompts: 1
  random-input-len: 128000
  random-output-len: 32
matrix:
  serve.max-num-seqs: [1024, 256]
  env.VLLM_ATTENTION_BACKEND: [CUTLASS_MLA, FLASHINFER_MLA]
  include:
    # DCP splits a tensor-parallel group, so these cells give up some data parallelism.
    - {serve.max-num-seqs: 256, parallelism: {dp: 8, tp: 2, dcp: 2}}
    - {serve.max-num-seqs: 1024, parallelism: {dp: 8, tp: 2, dcp: 2}}
    # Reported as skipped: DCP must divide TP, and no TP that divides this model's 128 heads is a multiple of 3.
    - {serve.max-num-seqs: 256, parallelism: {dp: 4, tp: 4, dcp: 3}}
expect:
  - when: {serve.max-num-seqs: 1024, env.VLLM_ATTENTION_BACKEND: CUTLASS_MLA}
    outcome: start_failure
    category: assertion
    pattern: chunked_prefill_workspace_size
