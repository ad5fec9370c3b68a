import re
import time
from email.utils import formatdate
from itertools import pairwise

import pytest

from routecli.live.rate_limiting import ModelQueue
from tests.loopback import Loopback, Reply


def test_retry_after_delays_the_whole_provider(protocol, server, write_tasks, run_record):
    write_tasks(1)
    server.queue_replies(Reply(status=429, retry_after=0.3))
    run_record("--model medium")
    first_time_s, *later_times_s = (request.arrived_s for request in server.requests)
    assert len(later_times_s) == 2
    assert min(later_times_s) - first_time_s >= 0.3


@pytest.mark.parametrize("is_date", [False, True])
def test_long_retry_after_stops_the_provider(is_date, server, write_tasks, run_record):
    write_tasks(5)
    retry_after = formatdate(time.time() + 3600, usegmt=True) if is_date else 3600
    server.queue_replies(Reply(status=429, retry_after=retry_after))
    assert re.search(r"Retry-After is 3,\d{3} s", run_record(exit_code=3).stderr)
    assert len(server.requests) == 1


@pytest.mark.parametrize(("status", "expected_call_count"), [(404, 1), (503, 6), (400, 30)])
def test_failure_threshold_stops_only_the_failing_model(
    status, expected_call_count, server, write_tasks, run_record, read_outcomes
):
    server.answer = lambda request: Reply(status=status if request.model == "medium" else 200)
    write_tasks(40)
    run_record("--model medium", 3)
    assert sum(request.model == "medium" for request in server.requests) == expected_call_count
    assert len(read_outcomes()) == len(read_outcomes(model="small")) == 40


def test_tasks_that_always_fail_do_not_block_the_queue(
    server, write_tasks, run_record, read_outcomes
):
    write_tasks(30)
    run_record("--sample 12 -o first.jsonl")
    failing_prompts = {request.prompt for request in server.requests}
    server.answer = lambda request: Reply(status=400 if request.prompt in failing_prompts else 200)
    run_record("--concurrency 1")
    assert (len(read_outcomes()), len(read_outcomes(error=None))) == (30, 18)


def test_concurrency_is_limited_per_provider(write_models, server, write_tasks, run_record):
    server.answer = lambda request: Reply(delay_s=0.1)
    write_tasks(7)
    with Loopback(server.answer) as acme_server:
        write_models(large={"base_url": acme_server.url, "provider": "acme"})
        run_record("--model medium --model large --concurrency 3 --concurrency acme=1")
    assert server.max_in_flight_count == 3
    assert acme_server.max_in_flight_count == 1


def test_limit_for_unknown_provider_is_reported(write_tasks, run_record_json, get_warning_values):
    write_tasks(1)
    result = run_record_json("--rpm antropic=5 --dry-run")
    values = get_warning_values(result, "unused_provider_limit")
    assert (values["option"], values["provider"]) == ("--rpm", "antropic")


def test_rpm_sets_the_interval_between_calls(write_tasks, run_record, monkeypatch):
    start_times_s = []
    start_call = ModelQueue.start_call

    def record_start_time(queue, queued_call, now_s):
        start_times_s.append(now_s)
        start_call(queue, queued_call, now_s)

    monkeypatch.setattr(ModelQueue, "start_call", record_start_time)
    write_tasks(4)
    run_record("--rpm 600")
    assert len(start_times_s) == 4
    assert min(later - earlier for earlier, later in pairwise(start_times_s)) > 0.0999
