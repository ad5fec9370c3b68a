"""Export of a policy as a gateway config. An unsupported feature is an error, never omitted."""
