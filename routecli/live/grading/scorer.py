"""Selection and application of an answer's scoring method: a rule-based grader or the judge."""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from routecli.base.hashing import hash_json
from routecli.base.json_codec import encode_json
from routecli.live.call_request import CallRequest
from routecli.live.grading.llm_judge import (
    JudgePrompt,
    build_pairwise_prompts,
    build_reference_prompts,
    compute_pairwise_score,
)
from routecli.live.grading.rule_graders import grade_response, infer_grader
from routecli.live.outcomes_file import OutcomeLine, OutcomesFile
from routecli.live.output_limit import OutputLimit
from routecli.live.recorded_answers import RecordedAnswers
from routecli.live.sampling import SampledTask
from routecli.policy.endpoint import Endpoint
from routecli.workload.chat.text import extract_billable_text
from routecli.workload.schema import CallPurpose

JUDGE_CALLS_PER_ANSWER = 2
_SCORED_BY_DEFINITION = "definition, as the recorded answer counts as 1"


class _Judgment(NamedTuple):
    """The valid stored verdicts on one answer, a reason, and the calls with no stored outcome."""

    verdicts: list[float]
    reason: str | None
    missing_calls: list[CallRequest]


@dataclass(frozen=True)
class Scorer:
    """Sets the `score`, `scored_by` and `score_reason` of the answers in `outcomes_file`."""

    grader: str | None
    judge_endpoint: Endpoint | None
    outcomes_file: OutcomesFile
    recorded_answers: RecordedAnswers
    judge_output_limit: OutputLimit

    def can_score_task(self, task: SampledTask) -> bool:
        return _has_reference(task) or self.requires_judge(task)

    def requires_judge(self, task: SampledTask) -> bool:
        """Return whether the judge scores `task`. With a reference, `grader` takes precedence."""
        if not self.judge_endpoint:
            return False
        if _has_reference(task):
            return not self.grader
        return self.get_recorded_answer(task) is not None

    def score_answer(self, task: SampledTask, answer: OutcomeLine) -> list[CallRequest]:
        """Set the score of `answer`, or return the judge calls that must be sent first."""
        if "error" in answer:
            return []
        if self.judge_endpoint and self.requires_judge(task):
            if _has_reference(task):
                return self._judge_against_reference(self.judge_endpoint, task, answer)
            return self._judge_against_recorded_answer(self.judge_endpoint, task, answer)
        # An inferred grader does not overwrite the score of an explicit judge or grader.
        has_explicit_score = answer.get("scored_by") and not answer.get("is_guess")
        if _has_reference(task) and (self.grader or not has_explicit_score):
            grader = self.grader or infer_grader(task.reference)
            score = grade_response(grader, answer.get("response"), task.reference)
            self._set_score(answer, score, f"{grader} match", is_grader_inferred=not self.grader)
        return []

    def get_recorded_answer(self, task: SampledTask) -> OutcomeLine | None:
        model_key = self.recorded_answers.get_recorded_model_key(task)
        return self.recorded_answers.get_answer(task, model_key or "")

    def _judge_against_reference(
        self, judge: Endpoint, task: SampledTask, answer: OutcomeLine
    ) -> list[CallRequest]:
        """Score `answer` against the reference of `task`, and return the missing judge calls."""
        answer_text = extract_billable_text(answer.get("response"))
        reference = (
            task.reference if isinstance(task.reference, str) else encode_json(task.reference)
        )
        prompts = build_reference_prompts(task.chat_request, answer_text, reference)
        verdicts, reason, missing_calls = self._collect_verdicts(judge, task, answer, prompts)
        score = fmean(verdicts) if len(verdicts) == len(prompts) else None
        self._set_score(answer, score, f"judge {judge.name}, against the reference", reason)
        return missing_calls

    def _judge_against_recorded_answer(
        self, judge: Endpoint, task: SampledTask, answer: OutcomeLine
    ) -> list[CallRequest]:
        """Score `answer` against the recorded one, and return the missing judge calls."""
        recorded_answer = self.get_recorded_answer(task)
        assert recorded_answer is not None
        scored_by = f"judge {judge.name}, against the recorded answer"
        answer_text = extract_billable_text(answer.get("response"))
        recorded_text = extract_billable_text(recorded_answer["response"])
        recorded_score = recorded_answer.get("score", 1.0)
        if answer_text.strip() == recorded_text.strip():
            is_recorded = answer["request_hash"] == recorded_answer["request_hash"]
            self._set_score(
                answer, recorded_score, _SCORED_BY_DEFINITION if is_recorded else scored_by
            )
            return []
        prompts = build_pairwise_prompts(task.chat_request, answer_text, recorded_text)
        verdicts, reason, missing_calls = self._collect_verdicts(judge, task, answer, prompts)
        has_all_verdicts = len(verdicts) == len(prompts)
        score = compute_pairwise_score(recorded_score, verdicts) if has_all_verdicts else None
        self._set_score(answer, score, scored_by, reason)
        return missing_calls

    def _collect_verdicts(
        self, judge: Endpoint, task: SampledTask, answer: OutcomeLine, prompts: list[JudgePrompt]
    ) -> _Judgment:
        """Collect the stored verdicts for `prompts`. The reason is that of the lowest verdict."""
        judged_model_key = self.outcomes_file.get_outcome_key(answer).model_key
        verdicts = []
        reasons_by_verdict: dict[float, str] = {}
        missing_calls = []
        for index, prompt in enumerate(prompts):
            call = CallRequest(
                task,
                judge,
                prompt.request,
                self.judge_output_limit,
                purpose=CallPurpose.GRADE,
                context=hash_json([judged_model_key, index]),
                judged_model_key=judged_model_key,
            )
            outcome = self.outcomes_file.reactivate_outcome(call)
            if outcome is None:
                verdict_only_call = replace(call, chat_request=prompt.verdict_only_request)
                outcome = self.outcomes_file.reactivate_outcome(verdict_only_call)
            if outcome is None:
                missing_calls.append(call)
            elif outcome.get("finish_reason") != "length":
                response = extract_billable_text(outcome.get("response"))
                verdict = prompt.parse_verdict(response)
                if verdict is not None:
                    verdicts.append(verdict)
                    if reason := prompt.parse_reason(response):
                        reasons_by_verdict.setdefault(verdict, reason)
        reason = reasons_by_verdict[min(reasons_by_verdict)] if reasons_by_verdict else None
        return _Judgment(verdicts, reason, missing_calls)

    def _set_score(
        self,
        answer: OutcomeLine,
        score: float | None,
        scored_by: str,
        reason: str | None = None,
        is_grader_inferred: bool = False,
    ) -> None:
        self.outcomes_file.update_outcome(
            answer,
            score=score,
            scored_by="ungraded" if score is None else scored_by,
            score_reason=None if score is None else reason,
            is_guess=is_grader_inferred or None,
        )


def _has_reference(task: SampledTask) -> bool:
    return task.reference is not None and str(task.reference).strip() != ""
