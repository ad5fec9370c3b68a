"""Conversion of provider usage objects to native fields. No other package parses them.

In the native schema `input_tokens` includes cached tokens, and `output_tokens` includes reasoning
tokens. Providers differ on both points, so the convention is inferred for each object.
"""

from routecli.workload.usage_objects.billing_fields import get_served_tier
from routecli.workload.usage_objects.flat_counts import (
    build_count_fields,
    classify_detail_name,
    detect_exclusive_counts,
)
from routecli.workload.usage_objects.parser import (
    ParsedUsage,
    parse_usage_object,
    parse_usage_objects,
)

__all__ = [
    "ParsedUsage",
    "build_count_fields",
    "classify_detail_name",
    "detect_exclusive_counts",
    "get_served_tier",
    "parse_usage_object",
    "parse_usage_objects",
]
