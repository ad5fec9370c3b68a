"""Resolving files, directories, globs, stdin and URLs to sources."""

import gzip
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import pytest

from routecli.ingest.sources import find_sources


def build_calls(*input_token_counts):
    return [
        {"id": f"t{count}", "model": "large", "input_tokens": count, "output_tokens": 1}
        for count in input_token_counts
    ]


def encode_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


class SilentRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def file_server_url(tmp_path):
    """The URL of a loopback HTTP server for the files in `tmp_path`."""
    handler = partial(SilentRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_unrecognized_files_in_directory_are_skipped(write_file, import_tasks):
    write_file("logs/nested/a.jsonl", build_calls(1))
    unrelated_files = {
        "logs/README.md": "prompt\nscore\n",
        "logs/package.json": '{"name": "x", "prompt": "y"}',
        "logs/broken.json": "{\n oops",
        "logs/photo.png": b"\x89PNG\0\0",
        "logs/people.csv": "name,score\nA,1\n",
    }
    for name, content in unrelated_files.items():
        write_file(name, content)
    tasks = import_tasks("logs")
    assert len(tasks) == 1
    (warning,) = tasks.result.diagnostics
    assert warning.code == "unrecognized_files_skipped"
    assert warning.values == {"count": 5, "files": sorted(unrelated_files)}


def test_file_named_twice_is_read_once(write_file, import_tasks):
    write_file("logs/a.jsonl", [{"input_tokens": 5, "output_tokens": 1}] * 2)
    Path("logs/link").symlink_to(Path("logs").resolve())
    assert len(import_tasks("logs", "logs/*.jsonl", "./logs/a.jsonl")) == 2


@pytest.mark.parametrize("target", ["missing", "link", "a.jsonl/child"])
def test_broken_link_in_directory_is_ignored(write_file, import_tasks, target):
    write_file("logs/a.jsonl", build_calls(5))
    Path("logs/link").symlink_to(target)
    assert import_tasks("logs").get_column("input_tokens") == [5]


def test_file_in_linked_directory_keeps_its_own_path(write_file):
    write_file("logs/z/a.jsonl", build_calls(5))
    Path("logs/latest").symlink_to("z")
    assert [Path(source.name) for source in find_sources(["logs"])] == [Path("logs/z/a.jsonl")]


def test_gzipped_stdin_is_decompressed(cli, models):
    stdin_bytes = gzip.compress(encode_json_lines(build_calls(1, 2)))
    result = cli("simulate large - --models models.yaml --format json", input=stdin_bytes)
    assert json.loads(result.stdout)["workload"]["tasks"] == 2


def test_missing_file_error_names_path(get_input_error):
    assert get_input_error("missing.jsonl").startswith("missing.jsonl: no such file")


@pytest.mark.parametrize(("suffix", "expected_count"), [("", 31), ("/a.jsonl", 30), ("/*.gz", 1)])
def test_url_selects_directory_file_or_glob(
    import_tasks, small_splits, tmp_path, suffix, expected_count
):
    file_system = fsspec.filesystem("memory")
    directory = f"/{tmp_path.name}"
    file_system.pipe(f"{directory}/a.jsonl", encode_json_lines(build_calls(*range(30))))
    file_system.pipe(f"{directory}/b.jsonl.gz", gzip.compress(encode_json_lines(build_calls(30))))
    assert len(import_tasks(f"memory:/{directory}{suffix}")) == expected_count


def test_signed_url_is_read(write_file, import_tasks, file_server_url):
    write_file("valid.jsonl", build_calls(1, 2))
    assert len(import_tasks(f"{file_server_url}/valid.jsonl?signature=secret")) == 2


@pytest.mark.parametrize("file_name", ["invalid.jsonl", "missing.jsonl"])
def test_error_redacts_url_signature(write_file, get_input_error, file_server_url, file_name):
    write_file("invalid.jsonl", build_calls(-1))
    message = get_input_error(f"{file_server_url}/{file_name}?signature=secret")
    assert file_name in message
    assert "secret" not in message
