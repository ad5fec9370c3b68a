"""Imputes the failures, scores and response classes of calls that have no stored outcome.

Routes branch on these values, so they are drawn per task instead of being replaced by a mean. Each
draw is a hash of the seed, the task and the model, so all policies get the same value for one call.
"""

import msgspec
import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Bools, Floats, Ints, iter_groups
from routecli.base.evidence import EvidenceLevel
from routecli.base.hashing import draw_uniform
from routecli.forecast.call_prediction import CallPrediction
from routecli.forecast.outcome_index import ModelCallContext, OutcomeIndex
from routecli.policy.backend import UNCLASSIFIED, ResponseClassifier
from routecli.replay.ledger import ImputedBranches

_SCORE_BIN_COUNT = 10


class ImputationRecord(msgspec.Struct, frozen=True):
    """Which of `rows` had a value imputed, and the tasks that the estimator was fitted to."""

    rows: Ints
    is_imputed: Bools
    sampled_rows: Ints

    @property
    def imputed_rows(self) -> Ints:
        return self.rows[self.is_imputed]

    def build_branches(self, branch_indices: Ints) -> ImputedBranches:
        """Combine the record with `branch_indices`, the branch that each of `rows` takes."""
        is_sampled = np.isin(self.rows, self.sampled_rows)
        return ImputedBranches(
            self.rows, branch_indices, is_sampled, self.is_imputed, self.sampled_rows
        )


class ImputedFailures(msgspec.Struct, frozen=True):
    """The statuses of a batch of calls after failures were imputed."""

    statuses: Ints
    latency_ms: Floats  # NaN for a call that is not an imputed failure.
    is_imputed_failure: Bools
    record: ImputationRecord


class ObservedScores(msgspec.Struct, frozen=True):
    """The scores of a batch of answers, as a route observes them."""

    scores: Floats
    is_drawn: Bools  # Drawn from an estimate or an assumption.
    record: ImputationRecord | None  # The draws from an estimate, if there are any.

    def compute_score_bins(self) -> Ints:
        """Discretize `scores` into the branch indices of a decision that depends on them."""
        return (np.nan_to_num(self.scores) * _SCORE_BIN_COUNT).astype(np.int16)


def impute_failures(prediction: CallPrediction, statuses: Ints) -> ImputedFailures | None:
    """Fail the calls of `prediction` that have no outcome, at the rate estimated from the sample.

    Each failure copies the status and the latency of a stored failure (hot-deck imputation). Only
    calls that are OK in `statuses` can fail. Returns None if there is nothing to impute.
    """
    call_context = prediction.call_context
    failed_outcome_rows = call_context.model_outcomes.failed_rows
    if not len(failed_outcome_rows):
        return None
    lacks_outcome = prediction.outcome_rows < 0
    if not lacks_outcome.any():
        return None
    estimator = call_context.model_outcomes.failure_estimator
    if not estimator:
        return None

    rows = prediction.tasks
    can_fail = lacks_outcome & (statuses == call_status.OK)
    probabilities = np.where(can_fail, estimator.predict_mean(rows), np.nan)
    salt = f"fails:{call_context.model.key}:{call_context.context_hash}"
    draws = _draw_per_task(prediction.outcome_index, rows, salt)
    fails = draws < probabilities
    # Given a failure, the rescaled draw is again uniform on [0, 1).
    donor_draws = draws[fails] / probabilities[fails]
    donor_rows = failed_outcome_rows[(donor_draws * len(failed_outcome_rows)).astype(np.int64)]

    outcomes = call_context.model_outcomes.outcomes
    statuses = statuses.copy()
    statuses[fails] = outcomes.status[donor_rows]
    latency_ms = np.full(len(rows), np.nan)
    latency_ms[fails] = np.nan_to_num(outcomes.latency_ms[donor_rows])
    record = ImputationRecord(rows, ~np.isnan(probabilities), estimator.sample.tasks)
    return ImputedFailures(statuses, latency_ms, fails, record)


def impute_scores(prediction: CallPrediction) -> ObservedScores:
    """Return the measured scores of `prediction`, and a random draw in place of each other score.

    An estimated score is drawn by its estimator. An assumed score is a Bernoulli probability.
    """
    rows = prediction.tasks
    score = prediction.score
    salt = f"score:{prediction.call_context.model.key}"
    draws = _draw_per_task(prediction.outcome_index, rows, salt)
    is_drawn = (score.evidence != EvidenceLevel.MEASURED) & ~np.isnan(score.values)
    scores = np.where(is_drawn, draws < score.values, score.values)
    is_estimated = score.evidence == EvidenceLevel.ESTIMATED
    record = None
    if is_estimated.any() and (estimator := prediction.call_context.model_outcomes.score_estimator):
        scores[is_estimated] = estimator.sample_values(rows[is_estimated], draws[is_estimated])
        record = ImputationRecord(rows, is_estimated, estimator.sample.tasks)
    return ObservedScores(scores, is_drawn, record)


class ResponseClassImputer:
    """Classifies the responses in one window, and imputes the classes of missing responses.

    Each draw is conditioned on the task's earlier response classes, because they are correlated:
    a task on which one model hedged is more likely to make the next model hedge.
    """

    def __init__(self, outcome_index: OutcomeIndex, start_row: int, task_count: int) -> None:
        self._outcome_index = outcome_index
        self._start_row = start_row
        self._task_count = task_count
        self._history: dict[tuple[ModelCallContext, ResponseClassifier], Ints] = {}

    def classify_responses(
        self, call_context: ModelCallContext, classifier: ResponseClassifier, rows: Ints
    ) -> tuple[Ints, ImputationRecord | None]:
        """Return the response class of each task at `rows`, and a record of any imputation."""
        classes = _classify_stored_responses(call_context, classifier, rows)
        record = None
        if (classes == UNCLASSIFIED).any():
            record = self._impute_classes(call_context, classifier, rows, classes)
        key = (call_context, classifier)
        if key not in self._history:
            self._history[key] = np.full(self._task_count, UNCLASSIFIED, np.int16)
        self._history[key][rows - self._start_row] = classes
        return classes, record

    def _impute_classes(
        self,
        call_context: ModelCallContext,
        classifier: ResponseClassifier,
        rows: Ints,
        classes: Ints,
    ) -> ImputationRecord | None:
        """Fill the `UNCLASSIFIED` elements of `classes` in place, where the sample covers them."""
        estimators = call_context.model_outcomes.get_class_estimators(classifier)
        if not estimators:
            return None
        sample = estimators[0].sample
        is_imputed = classes == UNCLASSIFIED
        is_imputed[is_imputed] = sample.covers_categories(rows[is_imputed])
        imputed_rows = rows[is_imputed]

        probabilities = np.empty((len(estimators), len(imputed_rows)))
        for indices, sample_indices in self._group_by_history(imputed_rows, sample.tasks):
            probabilities[:, indices] = [
                estimator.predict_subgroup_mean(imputed_rows[indices], sample_indices)
                for estimator in estimators
            ]
        # Inverse transform sampling. The epsilon keeps the total above 0.
        cumulative = np.cumsum(probabilities + 1e-12, axis=0)
        salt = f"reply:{call_context.model.key}:{call_context.context_hash}"
        draws = _draw_per_task(self._outcome_index, imputed_rows, salt)
        classes[is_imputed] = (draws * cumulative[-1] >= cumulative[:-1]).sum(axis=0)
        return ImputationRecord(rows, is_imputed, sample.tasks)

    def _group_by_history(self, rows: Ints, sampled_rows: Ints) -> list[tuple[Ints, Ints]]:
        """Partition `rows` by their earlier response classes.

        Returns:
            For each group, its indices into `rows`, and the indices into `sampled_rows` of the
            tasks whose stored responses have the same classes.
        """
        groups: list[tuple[Ints, Ints]] = [(np.arange(len(rows)), np.arange(len(sampled_rows)))]
        for (call_context, classifier), window_classes in self._history.items():
            classes = window_classes[rows - self._start_row]
            sample_classes = _classify_stored_responses(call_context, classifier, sampled_rows)
            subgroups = []
            for indices, sample_indices in groups:
                for class_index, members in iter_groups(classes[indices]):
                    matching_indices = sample_indices
                    if class_index != UNCLASSIFIED:
                        is_same_class = sample_classes[sample_indices] == class_index
                        matching_indices = sample_indices[is_same_class]
                    subgroups.append((indices[members], matching_indices))
            groups = subgroups
        return groups


def _classify_stored_responses(
    call_context: ModelCallContext, classifier: ResponseClassifier, rows: Ints
) -> Ints:
    """Return the class of each task's stored response, or `UNCLASSIFIED` if it has none."""
    model_outcomes = call_context.model_outcomes
    feature_column = model_outcomes.get_response_feature(classifier)
    return classifier.classify_values(model_outcomes.get_measured_values(feature_column, rows))


def _draw_per_task(outcome_index: OutcomeIndex, rows: Ints, salt: str) -> Floats:
    return draw_uniform(outcome_index.workload.tasks.key[rows], outcome_index.seed, salt)
