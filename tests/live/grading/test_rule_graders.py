import pytest

from routecli.live.grading.rule_graders import grade_response, infer_grader

WEATHER_CALL = {"name": "weather", "arguments": {"city": "Oslo", "days": 1}}
TIME_CALL = {"name": "time", "arguments": {}}


def build_response(*tool_calls):
    return {"content": "", "tool_calls": list(tool_calls)}


@pytest.mark.parametrize(
    ("grader", "response", "reference", "expected_score"),
    [
        ("exact", " **Paris**.\n", "paris", 1),
        ("exact", "Paris, France", "Paris", 0),
        ("exact", "ＮＹＣ", ["New York", "NYC"], 1),
        ("exact", "True", True, 1),
        ("contains", "It was Michio\n Sugeno.", "michio sugeno", 1),
        ("contains", "About 120 m", "12", 0),
        ("contains", "首都是北京。", "北京", 1),
        ("contains", "Use C++ here", "C++", 1),
        ("regex", "Order 66", r"\d{2}$", 1),
        ("regex", "Order", r"\d", 0),
        ("regex", "a" * 50 + "!", "^(a+)+$", 0),
        ("regex", "x", "(", None),
        ("numeric", "3 runs of 180 make $1,540.00.", 1540, 1),
        ("numeric", "The answer is **540**, over 3 days.", "so 180*3\n#### 540", 1),
        ("numeric", "It falls to −4.5", "-4.50", 1),
        ("numeric", "Pages 3-4", 4, 1),
        ("numeric", "No idea", 0, 0),
        ("numeric", "1000000001", 1000000000, 0),
        ("numeric", "4", "four", None),
        ("json", 'Here:\n```json\n{"b": [1.0], "a": null}\n```', {"a": None, "b": [1]}, 1),
        ("json", '{"a": true}', '{"a": 1}', 0),
        ("json", "{oops", {}, 0),
        ("json", "{}", "{oops", None),
        ("tool-call", build_response(TIME_CALL, WEATHER_CALL), [WEATHER_CALL, TIME_CALL], 1),
        ("tool-call", build_response(WEATHER_CALL, WEATHER_CALL), WEATHER_CALL, 0),
        (
            "tool-call",
            build_response(WEATHER_CALL | {"arguments": '{"days":1,"city":"Oslo"}'}),
            WEATHER_CALL,
            1,
        ),
        ("tool-call", build_response(WEATHER_CALL | {"arguments": "{oops"}), WEATHER_CALL, 0),
        ("tool-call", build_response(WEATHER_CALL), {"name": "weather"}, 1),
        (
            "tool-call",
            [{"type": "tool_use", "name": "time", "input": {}}],
            {"function": TIME_CALL},
            1,
        ),
        ("tool-call", "It is sunny.", WEATHER_CALL, 0),
        ("tool-call", "No tool fits.", [], 1),
        ("tool-call", build_response(WEATHER_CALL), "sunny", None),
    ],
)
def test_grade_response(grader, response, reference, expected_score):
    assert grade_response(grader, response, reference) == expected_score


@pytest.mark.parametrize(
    ("reference", "expected_grader"),
    [
        (42, "numeric"),
        ("1,200.5", "numeric"),
        ("3 * 180\n#### 540", "numeric"),
        ("B", "exact"),
        ("Michio Sugeno", "contains"),
        (["NYC", "New York"], "contains"),
        ('{"name": "Ada"}', "json"),
        ([1, 2], "json"),
        ([WEATHER_CALL], "tool-call"),
    ],
)
def test_grader_is_inferred_from_the_reference(reference, expected_grader):
    assert infer_grader(reference) == expected_grader
