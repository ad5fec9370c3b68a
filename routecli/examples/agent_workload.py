"""Two months of one agent's traffic on the baseline model, with a sample on the other models."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from random import Random

from routecli.base.timestamps import SECONDS_PER_DAY, format_timestamp, parse_iso_timestamp
from routecli.examples.synthetic_models import (
    BASELINE_MODEL,
    JsonObject,
    SyntheticRequest,
    draw_lognormal_factor,
    generate_alternative_outcomes,
)
from routecli.examples.task_templates import PLACEHOLDER_VALUES, TASK_TEMPLATES, TaskTemplate

_START_TIME_S = parse_iso_timestamp("2026-11-01")
_DECEMBER_START_S = parse_iso_timestamp("2026-12-01")
_DAY_COUNT = 61
_SECONDS_PER_HOUR = 3600
_SAMPLED_TASK_COUNT = 800
_SYSTEM_PROMPT_TOKENS = 2400
_USER_MESSAGE_TOKENS = 20
_CACHE_TTL_S = 300
_CONVERSATION_LENGTHS = (1, 1, 2, 3, 4, 5, 8)
_CRON_PROBABILITY = 0.35  # For a simple task.
_CHINESE_PROBABILITY = 0.4
_SAME_COMPLEXITY_PROBABILITY = 0.8
_LONG_CONTEXT_PROBABILITY = 0.012  # For a task with a large attachment.
# Attachments grow in December, so that the monthly report has a cost change to attribute.
_DECEMBER_ATTACHMENT_FACTOR = 1.3


@dataclass
class _Conversation:
    """The labels of a conversation, and its history and cache state after the latest turn."""

    name: str
    language: str
    trigger: str
    team: str
    history_tokens: int = _SYSTEM_PROMPT_TOKENS
    cached_tokens: int = 0
    last_turn_s: float = 0


@dataclass(frozen=True)
class _Turn:
    """A scheduled task of a conversation."""

    time_s: float
    template: TaskTemplate
    conversation: _Conversation


def generate_agent_tasks(seed: int = 0) -> Iterator[JsonObject]:
    """Yield the tasks for `seed` in time order, in the native workload format."""
    rng = Random(seed)
    turns = [turn for day_index in range(_DAY_COUNT) for turn in _schedule_day(day_index, rng)]
    turns.sort(key=attrgetter("time_s"))
    sampled_indices = set(rng.sample(range(len(turns)), _SAMPLED_TASK_COUNT))
    last_call_s = 0.0
    for index, turn in enumerate(turns):
        request = _generate_request(turn, rng)
        task = {"id": f"t{index + 1}", **_generate_task_fields(turn, rng)}
        task |= BASELINE_MODEL.generate_outcome(request, rng)
        task |= _compute_cache_usage(turn, request, last_call_s)
        if index in sampled_indices:
            task["outcomes"] = generate_alternative_outcomes(request, rng)
        conversation = turn.conversation
        conversation.cached_tokens = request.input_tokens
        conversation.history_tokens = request.input_tokens + task["output_tokens"]
        conversation.last_turn_s = turn.time_s
        last_call_s = turn.time_s
        yield task


def _schedule_day(day_index: int, rng: Random) -> Iterator[_Turn]:
    """Divide the tasks of day `day_index` into cron jobs and conversations."""
    pending = [template for template in TASK_TEMPLATES for _ in range(template.tasks_per_day)]
    rng.shuffle(pending)
    midnight_s = _START_TIME_S + day_index * SECONDS_PER_DAY
    while pending:
        is_cron = pending[-1].complexity == "simple" and rng.random() < _CRON_PROBABILITY
        conversation = _Conversation(
            name=f"c{day_index + 1}-{len(pending)}",
            language="zh" if rng.random() < _CHINESE_PROBABILITY else "en",
            trigger="cron" if is_cron else "message",
            team=rng.choice(("support", "support", "platform", "growth")),
        )
        if is_cron:
            time_s = midnight_s + rng.randrange(24) * _SECONDS_PER_HOUR
            yield _Turn(time_s, pending.pop(), conversation)
        else:
            yield from _schedule_conversation(conversation, pending, midnight_s, rng)


def _schedule_conversation(
    conversation: _Conversation, pending: list[TaskTemplate], midnight_s: float, rng: Random
) -> Iterator[_Turn]:
    """Pop the turns of `conversation` from the stack `pending`, mostly of one complexity."""
    complexity = pending[-1].complexity
    start_hour = rng.triangular(low=6, high=20, mode=10)
    time_s = midnight_s + round(start_hour * _SECONDS_PER_HOUR)
    turn_count = min(rng.choice(_CONVERSATION_LENGTHS), len(pending))
    for _ in range(turn_count):
        if pending[-1].complexity != complexity and rng.random() < _SAME_COMPLEXITY_PROBABILITY:
            _move_match_to_end(pending, complexity)
        yield _Turn(time_s, pending.pop(), conversation)
        delay_s = round(60 * draw_lognormal_factor(rng, sigma=1.0))
        time_s += 30 + min(delay_s, 1200)


def _move_match_to_end(templates: list[TaskTemplate], complexity: str) -> None:
    """Move the first of `templates` with this `complexity`, if any, to the end of the list."""
    for index, template in enumerate(templates):
        if template.complexity == complexity:
            templates.append(templates.pop(index))
            return


def _generate_request(turn: _Turn, rng: Random) -> SyntheticRequest:
    """Draw the size and the difficulty of `turn`."""
    template = turn.template
    conversation = turn.conversation
    attachment_tokens = template.attachment_tokens * draw_lognormal_factor(rng, sigma=0.6)
    if template.attachment_tokens > 1000 and rng.random() < _LONG_CONTEXT_PROBABILITY:
        attachment_tokens = rng.uniform(80_000, 160_000)
    if turn.time_s >= _DECEMBER_START_S:
        attachment_tokens *= _DECEMBER_ATTACHMENT_FACTOR
    return SyntheticRequest(
        input_tokens=conversation.history_tokens + _USER_MESSAGE_TOKENS + round(attachment_tokens),
        output_tokens=template.output_tokens * draw_lognormal_factor(rng, sigma=0.5),
        difficulty=rng.gauss(template.difficulty, sigma=0.6),
        response_text=template.responses[conversation.language],
        language=conversation.language,
    )


def _generate_task_fields(turn: _Turn, rng: Random) -> JsonObject:
    """Generate the fields of `turn` that are known before the call, which a policy can match."""
    template = turn.template
    conversation = turn.conversation
    placeholders = {
        name: rng.choice(values)
        for name, values in PLACEHOLDER_VALUES[conversation.language].items()
    }
    prompt = rng.choice(template.prompts[conversation.language])
    return {
        "timestamp": format_timestamp(turn.time_s),
        "conversation": conversation.name,
        "category": template.category,
        "trigger": conversation.trigger,
        "phase": template.phase,
        "priority": "normal" if template.complexity == "simple" else "high",
        "prompt": prompt.format(number=rng.randrange(100, 1000), **placeholders),
        "tools": rng.randint(*template.tool_count_range),
        "metadata": {
            "complexity": template.complexity,
            "team": conversation.team,
            "language": conversation.language,
        },
    }


def _compute_cache_usage(turn: _Turn, request: SyntheticRequest, last_call_s: float) -> JsonObject:
    """Split the input of `request` into cache reads and cache writes.

    Within the TTL, a call reads its conversation's previous prompt. Otherwise it reads the system
    prompt, if the latest call of any conversation, at `last_call_s`, is within the TTL.
    """
    read_tokens = 0
    if turn.time_s - turn.conversation.last_turn_s <= _CACHE_TTL_S:
        read_tokens = turn.conversation.cached_tokens
    elif turn.time_s - last_call_s <= _CACHE_TTL_S:
        read_tokens = _SYSTEM_PROMPT_TOKENS
    return {
        "cache_read_tokens": read_tokens,
        "cache_write_tokens": request.input_tokens - read_tokens,
    }
