"""The kinds of model call, and the names that logs and price tables give them."""

import re
from enum import StrEnum
from functools import lru_cache


class CallType(StrEnum):
    """The kind of API that a call used. Only chat calls are routed and scored."""

    CHAT = "chat"
    EMBEDDING = "embedding"
    IMAGE = "image"
    AUDIO = "audio"
    RERANK = "rerank"
    MODERATION = "moderation"


CALL_TYPES = tuple(CallType)
# These calls generate no tokens.
INPUT_ONLY_CALL_TYPES = (CallType.EMBEDDING, CallType.RERANK, CallType.MODERATION)

# The first match wins, so `image_completion` would be an image call.
_NAME_PATTERNS = frozendict(
    {
        CallType.EMBEDDING: "embed",
        CallType.RERANK: "rerank",
        CallType.MODERATION: "moderation",
        CallType.IMAGE: "image|video",
        CallType.AUDIO: "audio|speech|transcri|realtime",
        CallType.CHAT: "chat|completion|responses|messages|generate_?content",
    }
)


@lru_cache(maxsize=1024)
def parse_call_type(name: str | None) -> CallType | None:
    """Return the type that `name` denotes, or None if it denotes none.

    `name` may be an operation (`aembedding`), a URL path (`/v1/embeddings`) or a litellm `mode`.
    """
    for call_type, pattern in _NAME_PATTERNS.items():
        if name and re.search(pattern, name, re.IGNORECASE):
            return call_type
    return None
