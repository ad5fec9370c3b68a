"""The `routecli record` command that a report suggests, if it works on the workload."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from routecli.analysis.unmeasured_calls import UnmeasuredCalls, take_subsample
from routecli.base.arrays import Floats, Ints, take_with_default
from routecli.catalog.model import PRICE_DATA_TIME_S, ModelInfo
from routecli.catalog.pricing import estimate_cost_usd
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.live.options import DEFAULT_OUTCOMES_FILE
from routecli.policy.option_validation import resolve_qualified_model
from routecli.workload.run_table import has_whole_runs
from routecli.workload.schema import CallPurpose
lazy from routecli.live.request_rebuilding import ExclusionReason, rebuild_request
lazy from routecli.workload.chat.request import CHAT_TEMPLATE_TOKENS, TYPICAL_CHARS_PER_TOKEN

FIRST_SAMPLE_SIZE = 200
_MAX_LISTED_INPUTS = 20
# Requests are probed in this many blocks of adjacent tasks, because rereading a record can
# decompress much of its file.
_PROBE_BLOCK_COUNT = 3
_PROBE_BLOCK_SIZE = 10
_PROBE_SEARCH_SIZE = 500
_DEFAULT_OUTPUT_TOKENS = 500
_JUDGE_CALLS_PER_ANSWER = 2
_JUDGE_OUTPUT_TOKENS = 200
# The budget is a hard cap, and an unsampled model may write more tokens than the recorded one.
_BUDGET_FACTOR = 2
_JUDGE_NAME_PATTERN = re.compile(r"judge ([^\s,]+)")


class RecordCommand(NamedTuple):
    """A command line, and the estimated cost of the calls that it sends."""

    text: str
    cost_usd: float


class _TaskProbe(NamedTuple):
    """What the log record of one task offers to `record`."""

    is_sendable: bool
    has_reference: bool
    is_text_omitted: bool  # It has no text, although its format can hold a complete request.


@dataclass(frozen=True)
class RecordCommandBuilder:
    """Builds `record` commands for one workload.

    Attributes:
        outcome_index: The workload and its outcomes.
        input_names: The workload paths. Empty if the workload is not in files.
        input_flags: The flags that read and filter `input_names` as this run did.
        output_name: The outcomes file to append to.
        default_judge: The judge for tasks with no `reference`, unless a sample names another.
    """

    outcome_index: OutcomeIndex
    input_names: Sequence[str] = ()
    input_flags: Sequence[str] = ()
    output_name: str = DEFAULT_OUTCOMES_FILE
    default_judge: ModelInfo | None = None
    _probes_by_row: dict[int, _TaskProbe] = field(default_factory=dict, init=False)

    def build_command(
        self, calls: UnmeasuredCalls, sample_size: int, additional_count: int
    ) -> RecordCommand | None:
        """Build the command that samples `calls`, or return None if no request can be sent.

        Args:
            calls: The models and tasks to sample.
            sample_size: The size of the sample after the command.
            additional_count: The number of tasks that the command adds to the sample.
        """
        if has_whole_runs(self.outcome_index.workload):
            return None  # `record` sends single requests, and cannot run an agent.
        if not self.input_names or self._has_only_totals(calls):
            return None
        probes = self._probe_tasks(calls.task_subsample)
        sendable_probes = [probe for probe in probes if probe.is_sendable]
        if not sendable_probes:
            return None
        has_references = all(probe.has_reference for probe in sendable_probes)
        judge = self._previous_judge or (None if has_references else self.default_judge)
        cost_usd = additional_count * self._estimate_task_cost_usd(calls, judge)
        flags = list(self.input_flags)
        if calls.condition:
            flags += ["--where", str(calls.condition)]
        if judge:
            flags += ["--judge", judge.name]
        budget_usd = max(math.ceil(_BUDGET_FACTOR * cost_usd), 1)
        flags += ["--sample", str(sample_size), "--budget", str(budget_usd), "-o", self.output_name]
        return RecordCommand(_join_command(self.input_names, list(calls.models), flags), cost_usd)

    def build_first_command(self, model_names: Sequence[str]) -> RecordCommand | None:
        """Build the command for a first sample of `model_names` on every chat task, if it works."""
        catalog = self.outcome_index.catalog
        rows = np.flatnonzero(self.outcome_index.workload.tasks.is_chat)
        models = {name: resolve_qualified_model(name, catalog) for name in model_names}
        calls = UnmeasuredCalls(models, task_subsample=take_subsample(rows))
        sample_size = min(FIRST_SAMPLE_SIZE, len(rows))
        return self.build_command(calls, sample_size, sample_size)

    def is_text_omitted(self, calls: UnmeasuredCalls) -> bool:
        """Return whether the tasks of `calls` have no text, as opposed to an excerpt of it."""
        rows = calls.task_subsample
        if self._has_only_totals(calls):
            return bool(np.isnan(self.outcome_index.workload.tasks.prompt_chars[rows]).all())
        return all(probe.is_text_omitted for probe in self._probe_tasks(rows))

    def _has_only_totals(self, calls: UnmeasuredCalls) -> bool:
        """Return whether every task of `calls` is an aggregate row, which cannot be sent."""
        return bool(self.outcome_index.workload.tasks.is_total[calls.task_subsample].all())

    @cached_property
    def _previous_judge(self) -> ModelInfo | None:
        """The judge of the stored outcomes. Another judge would score all of them again."""
        for description in self.outcome_index.workload.outcomes.scored_by.names:
            if match := _JUDGE_NAME_PATTERN.match(description):
                judge = self.outcome_index.catalog.resolve_model(match[1])
                if judge.prices:
                    return judge
        return None

    def _probe_tasks(self, rows: Ints) -> list[_TaskProbe]:
        """Probe blocks of the tasks at `rows`, until a block has a sendable task."""
        probes: list[_TaskProbe] = []
        text_rows = rows[~np.isnan(self.outcome_index.workload.tasks.prompt_chars[rows])]
        blocks = np.array_split(text_rows, _PROBE_BLOCK_COUNT) if len(text_rows) else [rows]
        for block in blocks:
            block_rows = self._select_likely_sendable(block[:_PROBE_SEARCH_SIZE]).tolist()
            if new_rows := [row for row in block_rows if row not in self._probes_by_row]:
                self._probes_by_row.update(self._iter_probes(np.array(new_rows)))
            probes += [self._probes_by_row[row] for row in block_rows]
            if any(probe.is_sendable for probe in probes):
                break
        return probes

    def _select_likely_sendable(self, rows: Ints) -> Ints:
        """Return the `rows` whose prompts account for the most of their billed input.

        Their requests are the likeliest to be complete, and rarely need a tokenizer to show it.
        Among prompts that account for all of it, the first are taken, which are fastest to reread.
        """
        tasks = self.outcome_index.workload.tasks
        text_tokens = tasks.input_tokens[rows] - CHAT_TEMPLATE_TOKENS
        tokens_per_char = text_tokens / np.maximum(tasks.prompt_chars[rows], 1)
        tokens_per_char = np.maximum(tokens_per_char, 1 / TYPICAL_CHARS_PER_TOKEN)
        return rows.take(np.argsort(tokens_per_char, kind="stable")[:_PROBE_BLOCK_SIZE])

    def _iter_probes(self, rows: Ints) -> Iterator[tuple[int, _TaskProbe]]:
        """Reread the tasks at `rows`, and yield each row with its probe."""
        workload = self.outcome_index.workload
        tasks = workload.tasks
        for row, record in workload.read_records(rows):
            request = rebuild_request(record, tasks.input_tokens[row], tasks.tools[row])
            probe = _TaskProbe(
                is_sendable=not isinstance(request, ExclusionReason) and not tasks.is_total[row],
                has_reference=record.get("reference") is not None,
                is_text_omitted=request is ExclusionReason.NO_TEXT and not record.get("is_excerpt"),
            )
            yield row, probe

    def _estimate_task_cost_usd(self, calls: UnmeasuredCalls, judge: ModelInfo | None) -> float:
        """Estimate the mean cost of one task on every model of `calls`, and of its `judge`."""
        workload = self.outcome_index.workload
        rows = calls.task_subsample
        time_s = np.full(len(rows), PRICE_DATA_TIME_S)
        input_tokens = np.nan_to_num(workload.tasks.input_tokens[rows])
        recorded_tokens = take_with_default(
            workload.outcomes.output_tokens, workload.reference_call_index[rows], np.nan
        )
        recorded_tokens = np.nan_to_num(recorded_tokens, nan=_DEFAULT_OUTPUT_TOKENS)
        cost_usd = np.zeros(len(rows))
        for model in calls.models.values():
            output_tokens = self._estimate_output_tokens(model, recorded_tokens)
            cost_usd += estimate_cost_usd(model, input_tokens, output_tokens, time_s)
            if judge:
                judged_tokens = input_tokens + recorded_tokens + output_tokens
                judge_usd = estimate_cost_usd(judge, judged_tokens, _JUDGE_OUTPUT_TOKENS, time_s)
                cost_usd += _JUDGE_CALLS_PER_ANSWER * judge_usd
        return float(np.nan_to_num(cost_usd).mean())

    def _estimate_output_tokens(self, model: ModelInfo, recorded_tokens: Floats) -> Floats | float:
        """Return the mean output length of the sample of `model`, or else `recorded_tokens`."""
        output_tokens = self.outcome_index.workload.outcomes.output_tokens
        sampled_tokens = output_tokens[find_sampled_rows(self.outcome_index, model)]
        sampled_tokens = sampled_tokens[~np.isnan(sampled_tokens)]
        return float(sampled_tokens.mean()) if len(sampled_tokens) else recorded_tokens


def find_sampled_rows(outcome_index: OutcomeIndex, model: ModelInfo) -> Ints:
    """Return the outcome rows of the answers of `model` that are not recorded calls."""
    outcomes = outcome_index.workload.outcomes
    catalog = outcome_index.catalog
    is_model = outcomes.model.map_values(
        [catalog.resolve_model(name).key == model.key for name in outcomes.model.names], False
    )
    if effort := model.options.reasoning_effort:
        efforts = outcomes.reasoning_effort
        is_model = is_model & efforts.map_values(
            [name.casefold() == effort for name in efforts.names], False
        )
    is_answer = outcomes.has_purpose(CallPurpose.ANSWER)
    return np.flatnonzero(is_model & is_answer & ~outcomes.is_recorded)


def _join_command(
    input_names: Sequence[str], model_names: Sequence[str], flags: Sequence[str]
) -> str:
    arguments = ["routecli", "record"]
    arguments += input_names if len(input_names) <= _MAX_LISTED_INPUTS else ["WORKLOAD"]
    for model_name in model_names:
        arguments += ["--model", model_name]
    return shlex.join([*arguments, *flags])
