"""Writing results into the pages."""

import pytest

pytest.importorskip("threadpoolctl")
pytest.importorskip("matplotlib")

from benchmarks import report
from benchmarks.harness import SPCONV, Row


def test_a_page_names_each_machine_once_and_says_which_suites_differ(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    (page := tmp_path / "benchmarks.md").write_text("# Benchmarks\n\nText.\n")

    def shown(suite, machine):
        rows = [Row("work", 1, 2.0, SPCONV, 5.0)]
        report.write(suite, rows, [machine], report.verdict(rows), tmp_path)
        return [line for line in page.read_text().splitlines() if line.startswith(("Machine", "Targets"))]

    assert shown("networks", "Machine: A.") == shown("other", "Machine: A.") == ["Machine: A."]
    assert shown("other", "Machine: B.") == ["Machine: A. (For `networks`.)", "Machine: B. (For `other`.)"]
    assert shown("networks", "Machine: B.") == ["Machine: B."]
    assert page.read_text().count("| work | 1 | 2.00 ms | spconv | 5.00 ms | 2.50x |") == 2
    assert (tmp_path / "benchmarks" / "networks.svg").exists()
