"""The sources of model prices: genai-prices, litellm's table and the user's `models:` blocks."""
