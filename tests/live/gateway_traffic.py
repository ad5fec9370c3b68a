"""Send requests through a `litellm.Router`, and log them with litellm's own callback.

This runs in its own process, because litellm's callbacks are global:

    python -m tests.live.gateway_traffic CONFIG_PATH LOG_PATH < requests.json
"""

import asyncio
import json
import sys
from pathlib import Path

import yaml

from routecli.live.litellm_patches import import_litellm

litellm = import_litellm()


class PayloadLogger(litellm.integrations.custom_logger.CustomLogger):
    """Appends the StandardLoggingPayload of each call to a JSON Lines file."""

    def __init__(self, file):
        super().__init__()
        self._file = file

    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        print(json.dumps(kwargs["standard_logging_object"], default=str), file=self._file)

    async_log_failure_event = async_log_success_event


async def send_requests(config_path, requests):
    config = yaml.safe_load(config_path.read_text("utf-8"))
    router = litellm.Router(config["model_list"], **config["router_settings"])
    for request in requests:
        send_request = router.aembedding if "input" in request else router.acompletion
        await send_request(**request)
    await asyncio.sleep(0.2)  # litellm queues the last callback from a background task.
    await litellm.litellm_core_utils.logging_worker.GLOBAL_LOGGING_WORKER.flush()


if __name__ == "__main__":
    with open(sys.argv[2], "w") as log_file:
        litellm.callbacks = [PayloadLogger(log_file)]
        asyncio.run(send_requests(Path(sys.argv[1]), json.load(sys.stdin)))
