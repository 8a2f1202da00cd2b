"""`python -m sparsearr compile`."""

from sparsearr._cli.main import main
from sparsearr.cpu.runtime import cache
from tests.support.processes import run_python


def test_a_later_process_finds_the_kernels(capsys):
    assert main(["compile", "--only", "networks"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [
        "Compiling",
        "networks",
        "Done",
    ]
    output = run_python("from sparsearr._cli.main import main; main(['compile', '--only', 'networks'])")
    assert output.splitlines()[1].split() == ["networks", "cached"]


def test_an_unknown_family_is_refused(capsys):
    assert main(["compile", "--only", "nothing"]) == 1
    assert "conv, csr" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_refused(capsys, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "file" / "cache"])
    assert main(["compile"]) == 1
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err
