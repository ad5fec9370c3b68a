"""The `llmrouterbench` format."""

import json


def test_files_are_joined_on_question_not_index(write_file, import_tasks):
    questions_by_model = {"large": ["A?", "B?", "A?"], "small": ["B?", "A?", "A?"]}
    for model, questions in questions_by_model.items():
        records = [
            {
                "index": index,
                "origin_query": question,
                "prompt_tokens": 5,
                "raw_output": f"{model} {question}",
            }
            for index, question in enumerate(questions)
        ]
        write_file(f"results/{model}.json", json.dumps({"model_name": model, "records": records}))
    tasks = import_tasks("results")
    responses = [[call["response"] for call in task["outcomes"]] for task in tasks]
    assert sorted(responses) == [
        ["large A?", "small A?"],
        ["large A?", "small A?"],
        ["large B?", "small B?"],
    ]
