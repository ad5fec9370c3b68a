"""The import of litellm, and the patches that make it send each call once and to one host."""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

from routecli.base.errors import InputError
from routecli.live.error_classification import RedirectedError

# Without these variables, litellm downloads files on import and loads any .env file.
_OFFLINE_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_MODE": "PRODUCTION",
}
_HTTP_HANDLER_CLASS = "litellm.llms.custom_httpx.http_handler:AsyncHTTPHandler"
_LOGGING_CLASS = "litellm.litellm_core_utils.litellm_logging:Logging"
# litellm uses httpx, and OpenAI's SDK uses either.
_HTTP_PACKAGES = ("httpx", "httpx2")

# The patches are process-wide, so runs in different threads share one reference-counted set.
_patch_lock = threading.Lock()
_active_patches = ExitStack()
_reference_count = 0


@cache
def import_litellm() -> Any:
    """Import litellm in offline mode. This takes seconds, so call it only when it is required."""
    os.environ.update(_OFFLINE_ENVIRONMENT)
    import litellm

    litellm.suppress_debug_info = True
    return litellm


@contextmanager
def patch_litellm() -> Iterator[None]:
    """Disable litellm's resending, redirects, logging and cost calculation in this context.

    A resent request may be billed twice, outside the budget. The logs may contain API keys. The
    cost calculation and the success callbacks would inflate the measured latency.

    Raises:
        InputError: If an installed library lacks an attribute that must be patched.
    """
    global _reference_count
    with _patch_lock:
        if _reference_count == 0:
            _active_patches.push(_apply_patches())
        _reference_count += 1
    try:
        yield
    finally:
        with _patch_lock:
            _reference_count -= 1
            if _reference_count == 0:
                _active_patches.close()


def _apply_patches() -> ExitStack:
    """Apply all the patches or none, and return the stack that reverts them."""
    import_litellm()
    replacements: list[tuple[str, str, object]] = [
        (_HTTP_HANDLER_CLASS, "single_connection_request", _reject_resend),
        (_LOGGING_CLASS, "response_cost_calculator", _skip_cost_calculation),
        (_LOGGING_CLASS, "async_success_handler", _skip_success_callbacks),
    ]
    replacements += [
        (f"{package}:AsyncClient", "_build_redirect_request", _reject_redirect)
        for package in _HTTP_PACKAGES
        if package in sys.modules
    ]
    with ExitStack() as stack:
        for class_path, attribute, replacement in replacements:
            target = _resolve_patch_target(class_path, attribute)
            stack.enter_context(patch.object(target, attribute, replacement))
        stack.enter_context(patch.object(logging.getLogger("LiteLLM"), "disabled", True))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        return stack.pop_all()


def _resolve_patch_target(class_path: str, attribute: str) -> object:
    """Return the class at `class_path`, after verifying that it has `attribute`."""
    try:
        target = resolve_name(class_path)
        getattr(target, attribute)
    except (ImportError, AttributeError) as error:
        package = class_path.partition(":")[0].partition(".")[0]
        raise InputError(
            f"{package} {version(package)} is not supported for live calls: it has no "
            f"{class_path}.{attribute}, which routecli must patch to control what is sent and "
            f"billed. Install an earlier version of {package}, or upgrade routecli."
        ) from error
    return target


async def _reject_resend(*_args: object, **_kwargs: object) -> None:
    """Re-raise the connection error that litellm is handling, instead of resending."""
    raise


def _reject_redirect(*_args: object) -> None:
    """Raise instead of sending the prompt and the key to a host that the user did not confirm."""
    raise RedirectedError


def _skip_cost_calculation(*_args: object, **_kwargs: object) -> float:
    return 0.0


async def _skip_success_callbacks(*_args: object, **_kwargs: object) -> None:
    pass
