"""Running code in a new interpreter."""

import os
import subprocess
import sys
import textwrap


def run_python(script, **environment):
    """What the script prints."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    return done.stdout
