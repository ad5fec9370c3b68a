"""The sample that decides the quality test of one candidate."""

from routecli.analysis.control import MetricEstimate
from routecli.analysis.sample_planning import SamplePlanner
from routecli.analysis.unmeasured_calls import MeasurementGaps, UnmeasuredCalls
from routecli.results.sample_plan import SamplePlan


class CandidatePlanner(SamplePlanner):
    """Plans a sample for a test that is not part of a `Report`."""

    def plan_quality_test(
        self, gaps: MeasurementGaps, delta: MetricEstimate, limit: float
    ) -> SamplePlan | None:
        """Plan the sample of `gaps` that separates the quality `delta` from `limit`."""
        if not (gaps.missing or gaps.estimated):
            return self._plan_larger_sample(UnmeasuredCalls(), delta, limit)
        return self._plan_sample(gaps, delta, limit, is_decided_by_census=False)
