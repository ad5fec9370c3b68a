"""Regenerate the example report and its screenshot. Run this from the repository root."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import routecli

OUTPUT_DIRECTORY = Path("reports")
SCREENSHOT_PATH = OUTPUT_DIRECTORY / "example.png"
POLICY_NAMES = ("cascade", "keywords", "preferences", "failover")
BROWSER_NAMES = ("chromium", "chromium-browser", "google-chrome")
BROWSER_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--window-size=1040,1195",
    "--force-device-scale-factor=1.5",
)


def find_browser() -> str | None:
    """Return the executable in `CHROME`, or else the first of `BROWSER_NAMES` on `PATH`."""
    candidates = [os.environ.get("CHROME"), *map(shutil.which, BROWSER_NAMES)]
    return next(filter(None, candidates), None)


def capture_screenshot(page_path: Path, screenshot_path: Path) -> None:
    """Render `page_path` in headless Chromium and save it to `screenshot_path`."""
    browser = find_browser()
    if not browser:
        sys.exit(f"{screenshot_path} requires Chromium. Add it to PATH, or set CHROME to its path.")
    with tempfile.TemporaryDirectory() as profile_directory:
        command = [browser, *BROWSER_FLAGS, f"--user-data-dir={profile_directory}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")  # Chromium does not start as root without it.
        command += [f"--screenshot={screenshot_path.resolve()}", page_path.resolve().as_uri()]
        subprocess.run(command, check=True, capture_output=True)


def main() -> None:
    result = routecli.report(
        "datasets/agent-synthetic.jsonl.gz",
        month="2026-12",
        policies=[f"policies/{name}.yaml" for name in POLICY_NAMES],
        by=["category", "metadata.team"],
        no_cache=True,
    )
    report_directory = result.save(OUTPUT_DIRECTORY)
    capture_screenshot(report_directory / "report.html", SCREENSHOT_PATH)
    print(f"Wrote {report_directory} and {SCREENSHOT_PATH}.")


if __name__ == "__main__":
    main()
