"""The model catalog: name resolution, prices, limits and tokenizers."""
