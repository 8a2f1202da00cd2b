"""Workers start from a new interpreter, as JAX's threads make this one unsafe to fork."""

from tests.support.processes import run_python


def test_forked_and_spawned_workers_voxelise_and_build_maps():
    code = f"import runpy; runpy.run_module('{__package__}.loading', run_name='__main__', alter_sys=True)"
    assert run_python(code, SPARSEARR_NUM_THREADS=2).split() == ["fork", "fork", "spawn", "spawn"]
