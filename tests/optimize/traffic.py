"""Synthetic workloads in which the signal available to a router is known."""

import random

FILLER_WORDS = [
    "apple",
    "river",
    "stone",
    "cloud",
    "paper",
    "light",
    "sound",
    "glass",
    "metal",
    "grain",
]
FILLER_HAN_CHARACTERS = "山水天地人日月风云花草木"
TOKEN_COUNTS = {"input_tokens": 1000, "output_tokens": 100}


def build_task(number, is_hard, rng, prompt="", build_response=None, **fields):
    """Build a task with two outcomes: `large` is usually correct, and `small` unless `is_hard`."""
    is_small_correct = rng.random() < (0.1 if is_hard else 0.97)
    filler = " ".join(rng.choices(FILLER_WORDS, k=6))
    is_large_correct = rng.random() < 0.97
    small = {"model": "small", "score": int(is_small_correct), "latency_ms": 500, **TOKEN_COUNTS}
    large = {"model": "large", "score": int(is_large_correct), "latency_ms": 2000, **TOKEN_COUNTS}
    if build_response:
        small["response"] = build_response(is_small_correct)
    text = f"{prompt} {filler} {number}".strip()
    return {"id": f"t{number}", "prompt": text, **fields, "outcomes": [small, large]}


def generate_category_tasks(task_count=400, seed=0):
    """Generate tasks of three categories, of which `proof` is hard."""
    rng = random.Random(seed)
    categories = rng.choices(["proof", "chat", "lookup"], k=task_count)
    return [
        build_task(number, category == "proof", rng, category=category)
        for number, category in enumerate(categories)
    ]


def generate_vocabulary_tasks(task_count=600, seed=0, is_chinese=False):
    """Generate tasks in which any of 12 words marks a hard one: too many for a short rule list."""
    rng = random.Random(seed)
    if is_chinese:
        words = [chr(0x6000 + offset) + chr(0x7000 + offset) for offset in range(36)]
    else:
        words = [f"{consonant}{vowel}ology" for consonant in "bcdfgh" for vowel in "aeiouy"]
    task_words = rng.choices(words, k=task_count)
    tasks = [
        build_task(number, word in words[:12], rng, word) for number, word in enumerate(task_words)
    ]
    if is_chinese:
        for number, (task, word) in enumerate(zip(tasks, task_words, strict=True)):
            filler = "".join(rng.choices(FILLER_HAN_CHARACTERS, k=8))
            task["prompt"] = f"{filler}{word}的问题{number}"
    return tasks


def generate_response_tasks(task_count=400, seed=0):
    """Generate tasks with no signal in the prompt, where the wrong responses of `small` hedge."""
    rng = random.Random(seed)

    def build_response(is_correct):
        opening = "It is" if is_correct else "Presumably something like"
        return f"{opening} {rng.choice(FILLER_WORDS)}."

    return [
        build_task(number, rng.random() < 0.3, rng, build_response=build_response)
        for number in range(task_count)
    ]


def shuffle_outcomes(tasks, seed=0):
    """Permute the outcomes among `tasks`, which removes all signal."""
    outcome_lists = [task["outcomes"] for task in tasks]
    random.Random(seed).shuffle(outcome_lists)
    return [
        task | {"outcomes": outcomes} for task, outcomes in zip(tasks, outcome_lists, strict=True)
    ]
