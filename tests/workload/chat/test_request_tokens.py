from routecli.workload.chat.request_tokens import count_request_tokens


def test_count_includes_message_and_request_overhead():
    requests = [["one two"], [], ["one", "two three"]]
    assert count_request_tokens(requests).tolist() == [2 + 4 + 3, 3, 3 + 2 * 4 + 3]
