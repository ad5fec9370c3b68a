"""Removal of API keys from responses and error messages, in which servers may echo them."""

import os
import re
from urllib.parse import urlsplit

from routecli.policy.endpoint import PLACEHOLDER_API_KEY, Endpoint

REDACTED_KEY = "[key]"
_KEY_VARIABLE_PATTERN = re.compile(
    r"(API_KEY|ACCESS_KEY|(API|AUTH|AD|SESSION)_TOKEN|TOKEN_BEDROCK)$"
)
# This also matches a key that the provider has partially masked with asterisks.
_KEY_PATTERN = re.compile(r"\bsk-[\w*.-]{6,}")
# A shorter value is a placeholder such as "local", which may occur in a legitimate answer.
_MIN_SECRET_CHARS = 8
_MAX_MESSAGE_CHARS = 300


class SecretRedactor:
    """Replaces registered secrets with `REDACTED_KEY`."""

    def __init__(self) -> None:
        self._secrets: list[str] = []  # Longest first, since one may contain another.

    def register_secrets(self, endpoint: Endpoint) -> None:
        """Register the key and URL credentials of `endpoint`, and the keys in the environment."""
        url = urlsplit(endpoint.base_url or "")
        environment_keys = (
            value.strip()
            for name, value in os.environ.items()
            if _KEY_VARIABLE_PATTERN.search(name)
        )
        secrets = {*self._secrets, *environment_keys, endpoint.api_key, url.password, url.query}
        secrets.discard(PLACEHOLDER_API_KEY)
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def redact_response(self, text: str) -> str:
        """Redact the secrets in `text`, and replace lone surrogates, which UTF-8 cannot encode."""
        text = text.encode(errors="replace").decode()
        for secret in self._secrets:
            if len(secret) >= _MIN_SECRET_CHARS:
                text = text.replace(secret, REDACTED_KEY)
        return text

    def redact_error(self, text: str) -> str:
        """Redact `text`, including short secrets, and reduce it to one short, printable line."""
        text = self.redact_response(text)
        for secret in self._secrets:
            text = re.sub(rf"(?<![\w\[]){re.escape(secret)}(?!\w)", REDACTED_KEY, text)
        text = _KEY_PATTERN.sub(REDACTED_KEY, text)
        printable_text = "".join(char if char.isprintable() else " " for char in text)
        line = " ".join(printable_text.split())
        return line if len(line) <= _MAX_MESSAGE_CHARS else line[:_MAX_MESSAGE_CHARS] + "..."
