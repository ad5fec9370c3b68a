"""The provider, region and model that select a call's prices, from its endpoint."""

import re
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

# A `region` group is the call's `inference_geo`.
_PROVIDERS_BY_HOST_PATTERN = {
    r"((?P<region>us|eu)\.)?api\.openai\.com": "openai",
    r"((?P<region>[a-z0-9-]+)-)?aiplatform\.googleapis\.com": "vertex_ai",
    r"aiplatform\.(?P<region>us|eu)\.rep\.googleapis\.com": "vertex_ai",
    r".+\.(openai|cognitiveservices)\.azure\.com": "azure",
    r"bedrock-runtime(-fips)?\..+\.amazonaws\.com": "bedrock",
    r"openrouter\.ai": "openrouter",
    r"api\.groq\.com": "groq",
    r"api\.together\.(xyz|ai)": "together_ai",
    r"api\.fireworks\.ai": "fireworks_ai",
    r"api\.deepinfra\.com": "deepinfra",
    r"api\.cerebras\.ai": "cerebras",
}
# The paths of Bedrock, and of Gemini and Vertex AI.
_MODEL_IN_PATH = re.compile(r"/model/(.+)/(?:converse|invoke)[\w-]*$|/models/([^/:]+):\w+$")
_BEDROCK_PROFILE = re.compile(r"(?:^|/)((?:us|us-gov|eu|apac|jp|au|ca|global)\.[\w-]+\.[^/]+)$")


class Endpoint(NamedTuple):
    """What a URL shows about a call. A field is None where it shows nothing."""

    provider: str | None = None
    region: str | None = None
    model: str | None = None


def parse_endpoint(url: Any) -> Endpoint:
    """Parse `url`, a URL or a host name. Any other value gives an empty endpoint."""
    return _parse_url(url) if url and isinstance(url, str) else Endpoint()


@lru_cache(maxsize=1024)
def _parse_url(url: str) -> Endpoint:
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
    except ValueError:
        return Endpoint()
    path_match = _MODEL_IN_PATH.search(unquote(parts.path))
    model = (path_match[1] or path_match[2]) if path_match else None
    for pattern, provider in _PROVIDERS_BY_HOST_PATTERN.items():
        if host_match := re.fullmatch(pattern, parts.hostname or ""):
            return Endpoint(provider, host_match.groupdict().get("region"), model)
    return Endpoint(model=model)


def select_billed_model(served_model: Any, requested_model: Any) -> Any:
    """Return the name that prices a call: `served_model`, unless it omits a Bedrock region.

    A response from Bedrock names the model without the inference profile in `requested_model`.
    """
    if not isinstance(requested_model, str) or served_model == requested_model:
        return served_model or requested_model
    profile = _BEDROCK_PROFILE.search(requested_model)
    if profile and str(served_model or "") in profile[1]:
        return profile[1]
    return served_model or requested_model
