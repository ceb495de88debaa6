"""What is particular to vLLM or to a custom server. Pure."""
