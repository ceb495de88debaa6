# A real crash without a GPU: vLLM 0.32's CPU build starts with data and expert parallelism, then dies on the
# first request, because its communicator lacks `all_gatherv`. The log ends in EngineDeadError.
version: 1
topology: local
image: {version: 0.32.0}
launcher: native
parallelism: {tp: 1, dp: 2, expert_parallel: true}
# Only the tokenizer and configuration are fetched. The overrides make it a two-layer Qwen3 MoE with random weights.
model: HuggingFaceTB/SmolLM2-135M-Instruct
serve:
  load-format: dummy
  hf-overrides:
    architectures: [Qwen3MoeForCausalLM]
    num_hidden_layers: 2
    num_experts: 4
    num_experts_per_tok: 2
    moe_intermediate_size: 128
    decoder_sparse_step: 1
    mlp_only_layers: []
    norm_topk_prob: true
  enforce-eager: true
  dtype: float32
  max-model-len: 512
bench:
  num-prompts: 4
  max-concurrency: 1
  random-input-len: 32
  random-output-len: 8
expect:
  - {outcome: crash, category: exception, pattern: all_gatherv}
