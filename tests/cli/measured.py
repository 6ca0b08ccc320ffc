"""What one call of the runner costs. Run pytest with -rP to see each figure."""

import functools
import subprocess
import sys

# A child's peak memory starts at its parent's, so a small process stands between this one and the runner.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
"""


@functools.cache
def is_sanitized(binary):
    return b"__asan_init" in binary.read_bytes()


def assert_cheap(runner, name, arguments, status):
    """Checks the exit code and the peak memory, and gives stderr."""
    command = [sys.executable, "-S", "-c", MEASURE, *runner.command(*arguments)]
    done = subprocess.run(
        command, cwd=runner.folder, env=runner.environment, capture_output=True, text=True, check=True, timeout=600
    )
    code, seconds, peak = map(float, done.stdout.splitlines()[-1].split())
    print(f"{name}: {seconds:.2f} s of processor time, {peak / 1e6:.0f} MB")
    assert code == status, done.stderr[-1000:]
    assert peak < 200e6 or is_sanitized(runner.binary)
    return done.stderr
