"""An HTTP server on loopback for the OpenAI and Anthropic chat APIs, with fault injection.

with Loopback(lambda request: "4") as server:      # Returns a string or a Reply.
    server.queue_replies(Reply(status=429, retry_after=1))  # Served first, once each.
    call(base_url=server.url)
    assert server.requests[0].model == "small"
"""

import json
import socket
import struct
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class Request:
    """A request that the server received."""

    path: str
    headers: dict  # Names are in lower case.
    body: dict
    arrived_s: float

    @property
    def is_anthropic(self):
        return self.path.endswith("/messages")

    @property
    def model(self):
        return self.body.get("model")

    @property
    def key(self):
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key", bearer)

    @property
    def max_tokens(self):
        return self.body.get("max_completion_tokens", self.body.get("max_tokens"))

    @property
    def system(self):
        roles = ("system", "developer")
        messages = self.body["messages"]
        contents = [message["content"] for message in messages if message["role"] in roles]
        return _extract_text([self.body.get("system"), *contents])

    @property
    def prompt(self):
        """The text of the last message."""
        return _extract_text(self.body["messages"][-1].get("content"))


def _extract_text(content):
    if isinstance(content, list):
        return "\n".join(filter(None, map(_extract_text, content)))
    return (content.get("text") if isinstance(content, dict) else content) or ""


@dataclass(frozen=True)
class Reply:
    """A response, or a fault, for the server to send."""

    text: str | None = "ok"
    tool_calls: tuple = ()  # Pairs of a name and its arguments.
    is_truncated: bool = False
    input_tokens: int = 10  # Includes `cached_tokens`.
    output_tokens: int = 5
    cached_tokens: int = 0
    logprobs: tuple = ()  # One per token, sent only if the request sets `logprobs`.
    delay_s: float = 0

    status: int = 200
    message: str = "scripted fault"
    code: str | None = None
    retry_after: object = None
    headers: dict = field(default_factory=dict)
    has_usage: bool = True
    has_choices: bool = True
    raw: bytes | None = None  # Replaces the JSON body.
    byte_delay_s: float = 0  # The delay after each byte, so that no single read times out.
    disconnects: bool = False  # Closes the connection without a response.
    resets: bool = False  # Closes the connection with a TCP reset.


QUOTA_EXHAUSTED_REPLY = Reply(
    status=429, code="insufficient_quota", message="You exceeded your current quota."
)
CONTEXT_OVERFLOW_REPLY = Reply(
    status=400,
    code="context_length_exceeded",
    message="prompt is too long: This model's maximum context length is 8192 tokens.",
)


def _build_openai_body(request, reply):
    message = {"role": "assistant", "content": reply.text}
    if reply.tool_calls:
        message["tool_calls"] = [
            {
                "id": f"c{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(reply.tool_calls)
        ]
    finish_reason = "tool_calls" if reply.tool_calls else "stop"
    if reply.is_truncated:
        finish_reason = "length"
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    if reply.logprobs and request.body.get("logprobs"):
        tokens = [
            {"token": "t", "logprob": logprob, "top_logprobs": []} for logprob in reply.logprobs
        ]
        choice["logprobs"] = {"content": tokens}
    usage = {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
    }
    return {
        "id": "chatcmpl-loopback",
        "object": "chat.completion",
        "created": 1,
        "model": request.model,
        "choices": [choice] if reply.has_choices else [],
    } | ({"usage": usage} if reply.has_usage else {})


def _build_anthropic_body(request, reply):
    blocks = [] if reply.text is None else [{"type": "text", "text": reply.text}]
    blocks += [
        {"type": "tool_use", "id": f"c{index}", "name": name, "input": arguments}
        for index, (name, arguments) in enumerate(reply.tool_calls)
    ]
    stop_reason = "tool_use" if reply.tool_calls else "end_turn"
    if reply.is_truncated:
        stop_reason = "max_tokens"
    usage = {
        "input_tokens": reply.input_tokens - reply.cached_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": reply.output_tokens,
    }
    return {
        "id": "msg_loopback",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": blocks if reply.has_choices else [],
        "stop_reason": stop_reason,
        "usage": usage if reply.has_usage else {},
    }


def _encode_body(request, reply):
    if reply.raw is not None:
        return reply.raw
    if reply.status != 200:
        error_type = _ERROR_TYPES.get(reply.status, "api_error")
        error = {"type": reply.code or error_type, "message": reply.message, "code": reply.code}
        return json.dumps({"type": "error", "error": error}).encode()
    build_body = _build_anthropic_body if request.is_anthropic else _build_openai_body
    return json.dumps(build_body(request, reply)).encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, body, time.monotonic())
        reply = self.server.wait_for_reply(request)
        self.close_connection = reply.disconnects or reply.resets
        if reply.resets:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif not reply.disconnects:
            self._send_body(_encode_body(request, reply), reply)

    def _send_body(self, body, reply):
        self.send_response(reply.status)
        headers = {"content-type": "application/json", "content-length": len(body)}
        if reply.retry_after is not None:
            headers["retry-after"] = reply.retry_after
        for name, value in (headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        chunk_size = 1 if reply.byte_delay_s else max(len(body), 1)
        for start in range(0, len(body), chunk_size):
            self.wfile.write(body[start : start + chunk_size])
            if reply.byte_delay_s and self.server.is_closing.wait(reply.byte_delay_s):
                return

    def log_message(self, *_):
        pass


class Loopback(ThreadingHTTPServer):
    """Serves from a thread inside a `with` block. `answer` may be replaced at any time."""

    request_queue_size = 256

    def __init__(self, answer=lambda request: Reply()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.requests = []
        self.max_in_flight_count = 0
        self.is_closing = threading.Event()
        self._queued_replies = deque()
        self._in_flight_count = 0
        self._lock = threading.Lock()

    @property
    def root(self):
        """The base URL for Anthropic's protocol."""
        return f"http://127.0.0.1:{self.server_port}"

    @property
    def url(self):
        """The base URL for OpenAI's protocol."""
        return f"{self.root}/v1"

    def queue_replies(self, *replies):
        """Queue `replies`, which are served once each before `answer` is used."""
        self._queued_replies.extend(replies)

    def wait_for_reply(self, request):
        """Record `request`, and return its reply after the reply's delay."""
        with self._lock:
            self.requests.append(request)
            self._in_flight_count += 1
            self.max_in_flight_count = max(self.max_in_flight_count, self._in_flight_count)
            scripted = self._queued_replies.popleft() if self._queued_replies else None
        try:
            reply = self.answer(request) if scripted is None else scripted
            reply = Reply(reply) if isinstance(reply, str) else reply
            self.is_closing.wait(reply.delay_s)
            return reply
        finally:
            with self._lock:
                self._in_flight_count -= 1

    def handle_error(self, request, client_address):
        # A client that times out or is killed disconnects, which is expected.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_closing.set()
        self.shutdown()
        self.server_close()
