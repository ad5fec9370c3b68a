"""The series of the daily spend chart."""

import routecli
from routecli.render.charts.canvas import WIDE_WIDTH_PT
from routecli.render.charts.daily_spend import build_daily_spend_chart
from tests.render.helpers import build_task


def test_zero_cost_model_has_no_series(write_file):
    models = {
        "paid-model": {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1},
        "free-model": {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0},
    }
    tasks = [build_task(model, day) for model in models for day in ("2026-12-01", "2026-12-02")]
    report = routecli.report(write_file("log.jsonl", tasks), models=models).figures
    _, elements = build_daily_spend_chart(report).render_inline_svg(WIDE_WIDTH_PT)
    assert "paid-model" in elements
    assert "free-model" not in elements
