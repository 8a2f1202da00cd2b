"""Workers start from a new interpreter, as JAX's threads make this one unsafe to fork."""

from tests.processes import run_python


def test_forked_and_spawned_workers_voxelise_and_build_maps():
    code = "import runpy; runpy.run_module('tests.interop.loading', run_name='__main__', alter_sys=True)"
    assert run_python(code, SPARSEARR_NUM_THREADS=2).split() == ["fork", "fork", "spawn", "spawn"]
