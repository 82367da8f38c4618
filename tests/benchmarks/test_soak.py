import subprocess
import sys
from pathlib import Path


def test_a_short_soak_ends_with_no_duplicate_and_no_dead_end(postgres):
    soak = Path(__file__).parents[2] / "benchmarks" / "soak.py"
    result = subprocess.run([sys.executable, soak, "80"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "80 approvals" in result.stdout
