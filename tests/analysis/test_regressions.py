import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

import routecli

CALL = {"input_tokens": 1000, "output_tokens": 100}
MARKUP = "</pre><script>alert(1)</script> [bold]x[/bold] \x1b[2J"


def build_task(task_id, small_score, recorded_score=1, **fields):
    outcome = {"model": "small", "response": f"small {task_id}", "score": small_score}
    return {
        **CALL,
        "id": task_id,
        "prompt": f"prompt {task_id}",
        "model": "large",
        "response": f"large {task_id}",
        "score": recorded_score,
        "outcomes": [CALL | outcome],
        **fields,
    }


@pytest.fixture
def find_regressions(write_file, models):
    def run(tasks, policy="small", **options):
        return routecli.regressions(
            policy, write_file("log.jsonl", tasks), models=models, **options
        )

    return run


def test_regressions_are_listed_worst_first_with_both_answers(find_regressions):
    tasks = [build_task("a", 0.5), build_task("b", 0), build_task("c", 1), build_task("d", 1, 0)]
    report = find_regressions(tasks)
    assert (report.compared_tasks, report.regressed_tasks, report.improved_tasks) == (4, 2, 1)
    assert [(entry.id, entry.score_delta) for entry in report.regressions] == [
        ("b", -1),
        ("a", -0.5),
    ]
    worst = report.regressions[0]
    assert worst.prompt == "prompt b"
    assert (worst.control.response, worst.policy.response) == ("large b", "small b")


def test_counts_by_label_ignore_the_limit(find_regressions):
    tasks = [
        build_task(f"t{index}", index % 2, metadata={"team": "search" if index < 6 else "legal"})
        for index in range(8)
    ]
    report = find_regressions(tasks, limit=1)
    counts = report.by["metadata.team"]
    assert len(report.regressions) == 1
    assert (counts["search"].compared_tasks, counts["search"].regressed_tasks) == (6, 3)
    assert (counts["legal"].compared_tasks, counts["legal"].regressed_tasks) == (2, 1)


def test_estimated_scores_are_not_listed(find_regressions, write_file):
    tasks = [build_task(f"t{index}", 0, outcomes=None) for index in range(200)]
    outcome = {"model": "small", "score": 0, "weight": 5, "score_reason": "wrong city"}
    outcomes = [
        CALL | outcome | {"id": f"t{index}", "response": "no"} for index in range(0, 200, 5)
    ]
    report = find_regressions(tasks, outcomes=write_file("outcomes.jsonl", outcomes))
    assert (report.regressed_tasks, report.unmeasured_tasks) == (40, 160)
    answer = report.regressions[0].policy
    assert (answer.response, answer.score_reason) == ("no", "wrong city")


def test_unchanged_tasks_are_not_compared(find_regressions):
    policy = {"rules": [{"match": {"category": "easy"}, "route": "small"}]}
    tasks = [build_task("a", 0, category="easy"), build_task("b", 0, None, category="hard")]
    report = find_regressions(tasks, policy)
    assert (report.compared_tasks, report.unmeasured_tasks) == (1, 0)


def test_failed_task_is_a_regression(find_regressions):
    task = build_task("a", None, outcomes=[{"model": "small", "error": 400}])
    (regression,) = find_regressions([task]).regressions
    assert (regression.policy.status, regression.policy.score) == ("400", 0)


def test_no_measured_score_is_an_error(find_regressions):
    with pytest.raises(routecli.InputError, match="--outcomes"):
        find_regressions([build_task("a", None)])


def test_user_text_stays_text(write_file, models, cli):
    write_file("log.jsonl", [build_task("a", 0, prompt=MARKUP, response=MARKUP)])
    command = "regressions small log.jsonl --models models.yaml"
    terminal_output = cli(command).stdout
    assert "[bold]x[/bold]" in terminal_output
    assert "\x1b" not in terminal_output
    assert json.loads(cli(f"{command} --format json").stdout)["regressions"][0]["prompt"] == MARKUP

    cli(f"{command} -o page.html")
    tags = []
    texts = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(Path("page.html").read_text("utf-8"))
    assert "script" not in tags
    assert sum("<script>alert(1)</script>" in text for text in texts) == 2
