import stat
from pathlib import Path

import pytest

from routecli.base.atomic_write import write_atomically, write_directory_atomically


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_overwritten_file_keeps_its_mode(write_file, mode):
    path = write_file("report.json", "old")
    path.chmod(mode)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert get_mode(temporary_path) == 0o600
    assert (path.read_text(), get_mode(path)) == ("new", mode)


def test_overwritten_file_in_report_directory_keeps_its_mode(write_file):
    path = write_file("reports/report.json", "old")
    path.chmod(0o600)
    write_directory_atomically(Path("reports"), {"report.json": b"new"})
    assert (path.read_text(), get_mode(path)) == ("new", 0o600)


def test_settings_file_is_never_overwritten(write_file, models, cli):
    settings_path = write_file("routecli.yaml", "models: models.yaml\n")
    result = cli("export gpt-5-mini --to litellm -o routecli.yaml", exit_code=2)
    assert "routecli.yaml" in result.stderr
    assert settings_path.read_text() == "models: models.yaml\n"
