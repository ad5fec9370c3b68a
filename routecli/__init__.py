"""A backtester for LLM routing policies. docs/python.md describes this API.

The imports are lazy, so that `import routecli` and `routecli --help` do not load numpy or pandas.
No subpackage may have the name of an exported function: importing it would replace the function.
"""

lazy from routecli.api.check import check
lazy from routecli.api.explain import explain, explain_text
lazy from routecli.api.export import ExportResult, export
lazy from routecli.api.import_logs import import_logs
lazy from routecli.api.init import InitResult, init
lazy from routecli.api.load_policy import load_policy
lazy from routecli.api.optimize import find_policy
lazy from routecli.api.options import RunOptions
lazy from routecli.api.recommend import recommend
lazy from routecli.api.record import StoppedEarlyError, record
lazy from routecli.api.regressions import regressions
lazy from routecli.api.report import report
lazy from routecli.api.result import Result
lazy from routecli.api.simulate import compare, simulate
lazy from routecli.api.verify import verify
lazy from routecli.base.diagnostics import Diagnostic
lazy from routecli.base.errors import InputError, NoModelError, NoPolicyError
lazy from routecli.live.options import Live
lazy from routecli.results.check import CheckResult
lazy from routecli.results.explanation import Explanation
lazy from routecli.results.import_logs import ImportResult
lazy from routecli.results.live import LiveRunResult
lazy from routecli.results.recommend import RecommendationReport
lazy from routecli.results.regressions import RegressionReport
lazy from routecli.results.report import Report
lazy from routecli.results.verification import VerificationReport
lazy from routecli.runtime.router import Router
lazy from routecli.runtime.types import Call, Decision, Reply

__all__ = [
    "Call",
    "CheckResult",
    "Decision",
    "Diagnostic",
    "Explanation",
    "ExportResult",
    "ImportResult",
    "InitResult",
    "InputError",
    "Live",
    "LiveRunResult",
    "NoModelError",
    "NoPolicyError",
    "RecommendationReport",
    "RegressionReport",
    "Reply",
    "Report",
    "Result",
    "Router",
    "RunOptions",
    "StoppedEarlyError",
    "VerificationReport",
    "check",
    "compare",
    "explain",
    "explain_text",
    "export",
    "find_policy",
    "import_logs",
    "init",
    "load_policy",
    "recommend",
    "record",
    "regressions",
    "report",
    "simulate",
    "verify",
]
