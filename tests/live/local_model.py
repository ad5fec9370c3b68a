"""A real model on loopback: SmolLM2-135M-Instruct (Hugging Face, Apache-2.0) under llama.cpp."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT_TOKENS = 1024
_MODEL_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
_STARTUP_TIMEOUT_S = 120


def find_server():
    return shutil.which(os.environ.get("LLAMA_SERVER", "llama-server"))


@contextmanager
def serve_model(cache_directory):
    """Start llama-server and yield its base URL. The weights are cached in `cache_directory`."""
    weights_path = cache_directory / "smollm2-135m.gguf"
    if not weights_path.exists():
        source_directory = Path(snapshot_download(MODEL, allow_patterns=_MODEL_FILES))
        temporary_path = weights_path.with_suffix(".tmp")
        convert_to_gguf(source_directory, temporary_path)
        temporary_path.replace(weights_path)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} -c {CONTEXT_TOKENS} -np 1 -t 1 --no-webui --offline"
    log_path = cache_directory / "server.log"
    command = [find_server(), "-m", weights_path, *flags.split()]
    with (
        log_path.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            deadline_s = time.monotonic() + _STARTUP_TIMEOUT_S
            while not _is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline_s, log_path.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def _is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def convert_to_gguf(source_directory, output_path):
    """Convert a checkpoint to GGUF. llama.cpp's converter requires PyTorch and is not packaged."""
    config = json.loads((source_directory / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output_path, "llama")
    for add_field, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add_field(config[key])
    _add_vocabulary(writer, source_directory)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in safetensors.deserialize(
        (source_directory / "model.safetensors").read_bytes()
    ):
        raw = np.frombuffer(tensor["data"], np.uint8)
        values = gguf.dequantize(raw, gguf.GGMLQuantizationType.BF16).reshape(tensor["shape"])
        if "q_proj" in name or "k_proj" in name:
            # Transformers rotates a head's two halves; llama.cpp rotates neighbouring rows.
            rows = np.arange(len(values)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1)
            values = values[rows.ravel()]
        values = values.astype(np.float16) if values.ndim > 1 else values
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer, source_directory):
    tokenizer = json.loads((source_directory / "tokenizer.json").read_bytes())
    token_ids = tokenizer["model"]["vocab"]
    special_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(token_ids, key=token_ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [
            gguf.TokenType.CONTROL if token in special_tokens else gguf.TokenType.NORMAL
            for token in tokens
        ]
    )
    gguf.SpecialVocab(source_directory, load_merges=True).add_to_gguf(writer)
