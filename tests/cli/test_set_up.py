"""The set-up that the scripts share."""

import os
import subprocess
from pathlib import Path

SETUP = Path(__file__).resolve().parents[2] / "scripts/setup.sh"


def test_a_failed_install_is_tried_again_and_a_finished_one_is_not(tmp_path):
    """Bash ignores `set -e` in a command whose outcome is tested, as it is here."""
    script = f"""
source '{SETUP}'
install() {{ echo "$1" >>tries; [[ $1 == works ]]; }}
for outcome in fails fails works works; do once "$PWD" version-1 install $outcome && echo done || echo failed; done
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    (folder := tmp_path / "tool").mkdir()
    said = subprocess.check_output(["bash", "-c", script], cwd=folder, env=environment, text=True)
    assert said.split() == ["failed", "failed", "done", "done"]
    assert (folder / "tries").read_text().split() == ["fails", "fails", "works"]
