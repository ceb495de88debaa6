"""What only `vllm bench serve` 0.32 can do. With `tool: vllm` these are passed on as they were written."""

from typing import Literal, get_args

ToolDataset = Literal["burstgpt", "random-rerank", "hf", "custom_audio", "custom_image", "spec_bench", "speed_bench"]
ToolBackend = Literal[
    "openai-responses",
    "openai-audio",
    "openai-embeddings",
    "openai-embeddings-chat",
    "openai-embeddings-clip",
    "openai-embeddings-vlm2vec",
    "infinity-embeddings",
    "infinity-embeddings-clip",
    "vllm-pooling",
    "vllm-rerank",
]
TOOL_DATASETS, TOOL_BACKENDS = get_args(ToolDataset), get_args(ToolBackend)

_FLAGS = """
label header tokenizer_mode use_beam_search logprobs probe_request_rate metadata request_id_prefix min_p
frequency_penalty presence_penalty repetition_penalty chat_template_kwargs skip_tokenizer_init insecure plot_timeline
timeline_itl_thresholds plot_dataset_stats no_stream no_oversample enable_multimodal_chat disable_shuffle
custom_ensure_client_side_data spec_bench_output_len spec_bench_category blazedit_min_distance blazedit_max_distance
asr_max_audio_len_sec asr_min_audio_len_sec hf_subset hf_split hf_name hf_output_len bfcl_categories
speed_bench_dataset_subset speed_bench_output_len speed_bench_category random_batch_size no_reranker
"""
TOOL_FLAGS = frozenset(_FLAGS.split())
