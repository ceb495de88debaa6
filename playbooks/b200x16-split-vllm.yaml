# vLLM on 16 B200s: one host prefills, the other decodes, and NIXL carries KV over InfiniBand.
# NOT RUN on this hardware. Its commands have passed vLLM's parser, and a smaller split has run on CPUs.
version: 1
topology: b200x16-dp-ep
model: deepseek-ai/DeepSeek-V3.1
parallelism: {dp: 8, expert_parallel: true}
serve:
  max-model-len: 16384
roles:
  prefill:
    serve: {all2all-backend: deepep_high_throughput, enforce-eager: true}
  decode:
    serve: {all2all-backend: deepep_low_latency, max-num-seqs: 256}
bench:
  num-prompts: 1024
  random-input-len: 4096
  random-output-len: 512
matrix:
  bench.max-concurrency: [64, 256]
