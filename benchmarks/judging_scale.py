"""Whether judging and reporting grow linearly with the trials: judging_scale.py [RUN] [TRIALS...]

The real trials of a run folder, by default results/reference/race, are repeated under new numbers.
`resumebench report` and `resumebench.load`, with its tables, then each get a process of their own.
Exits 1 if a trial takes half as long again at the largest size, or if 100,000 would need 1 GB.
"""

import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

from resumebench.analysis.attempts import attempts_of
from resumebench.analysis.run import HISTORY, MANIFEST, read_run

RACE = Path(__file__).parents[1] / "results" / "reference" / "race"
LOAD = "import resumebench, sys; r = resumebench.load(sys.argv[1]); r.cells, r.trials, r.emissions"
COMMANDS = {"report": ["-m", "resumebench", "report"], "load": ["-c", LOAD]}


def multiply(source: Path, trials: int, out: Path) -> None:
    run = read_run(source)
    manifest, real = run.manifest, [found.counted.read() for found in attempts_of(run).values()]
    with (out / HISTORY).open("w") as history:
        for number, trial in zip(range(trials), itertools.cycle(real)):
            rep = trial.rep + number // len(real) * manifest.reps
            copy = trial.model_copy(update={"rep": rep})
            history.write(copy.model_dump_json(exclude_defaults=True) + "\n")
    reps = max(1, trials // len(real)) * manifest.reps
    (out / MANIFEST).write_text(manifest.model_copy(update={"reps": reps}).model_dump_json())


def measure(arguments: list[str]) -> tuple[float, float]:
    """The seconds that Python takes with these, and its peak memory in MB."""
    began_s, quiet = time.monotonic(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    argv = [sys.executable, *arguments]
    _, status, usage = os.wait4(os.posix_spawn(argv[0], argv, os.environ, file_actions=quiet), 0)
    assert not status, f"{arguments} failed"
    return time.monotonic() - began_s, usage.ru_maxrss * 1024 / 1e6


def main(*words: str) -> None:
    source = next((Path(word) for word in words if not word.isdigit()), RACE)
    sizes = sorted({int(word) for word in words if word.isdigit()}) or [5_000, 20_000]
    costs, failed = dict[tuple[str, int], tuple[float, float]](), False
    for trials in sizes:
        with tempfile.TemporaryDirectory() as folder:
            multiply(source, trials, Path(folder))
            for name, command in COMMANDS.items():
                costs[name, trials] = took_s, peak_mb = measure([*command, folder])
                print(f"{name}, {trials:,} trials: {took_s:.1f} s, {peak_mb:.0f} MB", flush=True)
    few, many = sizes[0], sizes[-1]
    for name in COMMANDS if many > few else ():
        (few_s, few_mb), (many_s, many_mb) = costs[name, few], costs[name, many]
        each_ms, each_mb = 1000 * (many_s - few_s) / (many - few), (many_mb - few_mb) / (many - few)
        print(f"{name}, each further trial: {each_ms:.2f} ms, {1000 * each_mb:.1f} kB")
        failed |= many_s / many > 1.5 * few_s / few or many_mb + each_mb * (100_000 - many) >= 1000
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
