"""The OpenTelemetry log format: export envelopes, span encodings and semantic conventions."""
