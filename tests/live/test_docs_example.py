"""The Python example in docs/live.md, with the provider's URL set to a loopback server."""

import re


def test_python_example_runs(server, write_file, repository, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "for-loopback")
    monkeypatch.setenv("ANTHROPIC_API_BASE", server.root)
    server.answer = lambda request: "TIE" if "two answers" in request.system else "Hi."
    recorded_fields = {"model": "claude-opus-4-7", "response": "Hello."}
    tasks = [{"id": index, "prompt": f"Greet {index}", **recorded_fields} for index in range(3)]
    write_file("logs/chat.jsonl", tasks)
    write_file("policy.yaml", {"model": "claude-haiku-4-5"})
    page = (repository / "docs" / "live.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    namespace = {}
    exec(example, namespace)
    assert namespace["receipt"].is_complete
    assert namespace["result"].figures.policies[0].quality == 1
    assert namespace["result"].receipt.spent_usd == 0
