"""Synthetic logs and policies for the benchmarks of `simulate` and `compare`."""

import random
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import generate_json_file, generate_jsonl_file, scale_size
from benchmarks.logs import SECONDS_PER_DAY, START_S, Row, format_timestamp

LARGE_MODEL = "gpt-4o"
SMALL_MODEL = "gpt-4o-mini"
KEYWORDS = ("traceback", "refactor", "architecture", "代码", "为什么")
NEW_KEYWORD = "invoice friday"

_ENGLISH_TEXT = (
    "please summarise the attached report and list each open question for our team before friday "
    "customer invoice shipping address translate into french explain how this query works with an "
    "index on date compare both plans write a short reply that thanks them update meeting notes"
)
_CHINESE_TEXT = "请 总结 这份 报告 列出 问题 客户 发票 地址 翻译 解释 查询 比较 方案 回复 会议"
_WORDS_BY_LANGUAGE = {"English": _ENGLISH_TEXT.split(), "Chinese": _CHINESE_TEXT.split()}
_RESPONSE_CHARS = 200
_SCORED_TASK_COUNT = 5000
_SCORED_LOG_SPAN_S = 62 * SECONDS_PER_DAY
_KEYWORDS_PER_RULE = 3
_EXCLUDED_STDLIB_DIRECTORIES = ("site-packages", "test", "encodings")
_DEFAULT_RULE = {"match": {}, "route": SMALL_MODEL}


def generate_token_count_log(row_count: int, file_index: int = 0) -> Path:
    """Generate a log without text in toolkit-opt's schema, so that both tools read one file."""
    rows = _iter_token_count_rows(scale_size(row_count), file_index)
    return generate_jsonl_file(f"counts-{row_count}-{file_index}", rows)


def generate_scored_log(row_count: int) -> Path:
    """Generate a log of prompts, a sample of which has scored answers of both models."""
    return generate_jsonl_file(f"scored-{row_count}", _iter_scored_rows(row_count))


def generate_prompt_log(
    row_count: int,
    prompt_chars: int = 500,
    has_token_counts: bool = True,
    language: str = "English",
) -> Path:
    """Generate a log of prompts in `language`, which is English, Chinese or Python.

    Without `has_token_counts`, each row has a response text instead of token counts.
    """
    rows = _iter_prompt_rows(scale_size(row_count), prompt_chars, has_token_counts, language)
    name = f"prompts-{row_count}-{prompt_chars}-{has_token_counts}-{language}"
    return generate_jsonl_file(name, rows)


def generate_keyword_policy(variant: int = 0) -> Path:
    """Generate a keyword policy. Each nonzero `variant` adds its own phrase and token threshold."""
    keywords = list(KEYWORDS)
    token_rules = []
    if variant:
        words = _WORDS_BY_LANGUAGE["English"]
        keywords.append(f"{words[variant]} {words[variant + 10]}")
        condition = {"input_tokens": {"gte": 400 * variant}}
        token_rules.append({"match": condition, "route": LARGE_MODEL})
    rules = [{"match": {"contains": keywords}, "route": LARGE_MODEL}, *token_rules, _DEFAULT_RULE]
    return generate_json_file(f"keywords-{variant}", {"rules": rules})


def generate_extended_keyword_policy() -> Path:
    """Generate the keyword policy with one more rule, which matches `NEW_KEYWORD`."""
    rules = [
        {"match": {"contains": keywords}, "route": LARGE_MODEL}
        for keywords in (KEYWORDS, [NEW_KEYWORD])
    ]
    return generate_json_file("keywords-extended", {"rules": [*rules, _DEFAULT_RULE]})


def generate_many_keywords_policy(rule_count: int) -> tuple[Path, str]:
    """Generate `rule_count` rules on words of the standard library, and an equivalent regex."""
    vocabulary = sorted(set(re.findall(r"\b[a-z]{7,}\b", _read_stdlib_source())))
    keywords = random.Random(0).sample(vocabulary, _KEYWORDS_PER_RULE * rule_count)
    rules = [
        {"match": {"contains": keywords[index::rule_count]}, "route": LARGE_MODEL}
        for index in range(rule_count)
    ]
    path = generate_json_file(f"{rule_count}-keyword-rules", {"rules": [*rules, _DEFAULT_RULE]})
    return path, "|".join(keywords)


def _iter_token_count_rows(row_count: int, file_index: int) -> Iterator[Row]:
    rng = random.Random(file_index)
    for index in range(file_index * row_count, (file_index + 1) * row_count):
        input_tokens, output_tokens = _sample_token_counts(rng)
        yield {
            "schema_version": 1,
            "created_ts": START_S + index * 0.25,
            "model": LARGE_MODEL,
            "latency_ms": 300 + output_tokens * 12,
            "cost_usd": round(input_tokens * 2.5e-6 + output_tokens * 1e-5, 7),
            "success": True,
            "tier": "premium" if rng.random() < 0.3 else "standard",
            "tokens_in": input_tokens,
            "tokens_out": output_tokens,
        }


def _iter_prompt_rows(
    row_count: int, prompt_chars: int, has_token_counts: bool, language: str
) -> Iterator[Row]:
    """Yield rows whose prompts are random slices of a corpus in `language`."""
    rng = random.Random(0)
    if language == "Python":
        corpus = _read_stdlib_source()
    else:
        corpus = _generate_corpus(rng, _WORDS_BY_LANGUAGE[language], prompt_chars)
    for index in range(row_count):
        prompt_start = rng.randrange(len(corpus) - prompt_chars)
        response_start = rng.randrange(len(corpus) - prompt_chars)
        input_tokens, output_tokens = _sample_token_counts(rng)
        day_index, second_of_day = divmod(index * 2, SECONDS_PER_DAY)
        minute_of_day, second = divmod(second_of_day, 60)
        hour, minute = divmod(minute_of_day, 60)
        row = {
            "id": f"task-{index}",
            "timestamp": f"2026-12-{day_index % 31 + 1:02}T{hour:02}:{minute:02}:{second:02}Z",
            "category": rng.choice(("chat", "code", "search", "summary")),
            "prompt": corpus[prompt_start : prompt_start + prompt_chars],
            "model": LARGE_MODEL,
            "latency_ms": 300 + output_tokens * 12,
        }
        if has_token_counts:
            row |= {"input_tokens": input_tokens, "output_tokens": output_tokens}
        else:
            row["response"] = corpus[response_start : response_start + _RESPONSE_CHARS]
        yield row


def _iter_scored_rows(row_count: int) -> Iterator[Row]:
    """Yield rows over two months. The small model fails more often on the category `code`."""
    rng = random.Random(1)
    sample_share = _SCORED_TASK_COUNT / row_count
    rows = _iter_prompt_rows(row_count, 500, has_token_counts=True, language="English")
    for index, row in enumerate(rows):
        row["timestamp"] = format_timestamp(START_S + index * _SCORED_LOG_SPAN_S / row_count)
        if rng.random() < sample_share:
            difficulty = rng.random()
            small_pass_rate = 0.5 if row["category"] == "code" else 0.895
            outcome = {
                "model": SMALL_MODEL,
                "input_tokens": row["input_tokens"],
                "output_tokens": row["output_tokens"],
                "score": int(difficulty < small_pass_rate),
                "response": row["prompt"][-_RESPONSE_CHARS:],
            }
            row["score"] = int(difficulty < 0.9)
            row["response"] = row["prompt"][:_RESPONSE_CHARS]
            row["outcomes"] = [outcome]
        yield row


def _read_stdlib_source() -> str:
    """Concatenate standard-library source, whose large vocabulary slows tokenizing and search."""
    stdlib_directory = Path(sysconfig.get_path("stdlib"))
    paths = sorted([*stdlib_directory.glob("*.py"), *stdlib_directory.glob("*/*.py")])
    return "".join(
        path.read_text("utf-8", errors="replace")
        for path in paths
        if path.parent.name not in _EXCLUDED_STDLIB_DIRECTORIES
    )


def _generate_corpus(rng: random.Random, words: list[str], prompt_chars: int) -> str:
    """Join random `words`, so that about a fifth of the slices of `prompt_chars` have a keyword."""
    keyword_weight = len(words) / prompt_chars / 4
    weights = [1] * len(words) + [keyword_weight] * len(KEYWORDS)
    return " ".join(rng.choices([*words, *KEYWORDS], weights, k=2_000_000))


def _sample_token_counts(rng: random.Random) -> tuple[int, int]:
    input_tokens = 50 + int(rng.expovariate(1 / 1200))
    output_tokens = 5 + int(rng.expovariate(1 / 250))
    return input_tokens, output_tokens
