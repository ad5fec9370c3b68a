"""Export of a policy as a LiteLLM proxy config."""
