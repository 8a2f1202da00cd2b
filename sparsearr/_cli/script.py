"""`python -m sparsearr run`: a script, with spconv's and MinkowskiEngine's names importing ours."""

import os
import runpy
import sys
import traceback
from pathlib import Path

from ..compat import install
from ..compat._aliases import STAND_INS


def run_script(command_line: list[str]) -> int:
    """Run a script with its arguments as Python would, and give its exit status."""
    if not command_line or not Path(script := command_line[0]).is_file():
        raise ValueError(f"expected a script and its arguments, not {command_line}")
    sys.argv = command_line
    if not sys.flags.safe_path:  # Python has put the working folder first, where a script expects its own
        sys.path[0] = str(Path(script).resolve().parent)
    install()
    # For the interpreters that the script starts, such as the ranks of a distributed run.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STAND_INS, os.environ.get("PYTHONPATH")]))
    try:
        runpy.run_path(os.path.abspath(script), run_name="__main__")
    except ValueError:  # the command line would take it for a mistake in its own arguments
        traceback.print_exc()
        return 1
    return 0
