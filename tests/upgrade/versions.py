"""Two versions of Hushfed, each run as its own processes: 0.1.0 from git, and this checkout."""

import json
import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import launcher

CHECKOUT = Path(__file__).resolve().parents[2]
OLD_COMMIT = "ca925e0"
OLD_VERSION = "0.1.0"


@dataclass(frozen=True)
class Version:
    root: Path

    def environment(self, home):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HUSHFED_")}
        return inherited | {
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
            "PYTHONPATH": str(self.root),
            "HOME": str(home),
            "XDG_DATA_HOME": str(home),
        }

    def run(self, *command, cwd, expect=0):
        """The command's stdout, as bytes."""
        done = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env=self.environment(cwd),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=300,
        )
        return _output(done, expect)

    def python(self, *arguments, **keywords):
        return self.run(sys.executable, *arguments, **keywords)

    def hushfed(self, *arguments, cwd, expect=0):
        done = launcher.run(["-m", "hushfed", *arguments], cwd=cwd, env=self.environment(cwd))
        return _output(done, expect)

    def json(self, *arguments, **keywords):
        return json.loads(self.hushfed(*arguments, "--json", **keywords))


current = Version(CHECKOUT)


def _output(done, expect):
    said = (done.stdout[-2000:] + done.stderr).decode(errors="replace")
    assert done.returncode == expect, f"{done.args} exited {done.returncode}:\n{said}"
    assert "Traceback" not in said, said
    return done.stdout


def write_patients(path, rows, seed, *, gaps=False):
    """Made-up people, two rows each. With `gaps`, some cells are empty, extreme or unheard of."""
    generator = np.random.default_rng(seed)
    age = generator.normal(60, 12, rows).round(1)
    ward = generator.choice(["general", "surgery", "oncology"], rows)
    risk = (age - 60) / 6 + (ward == "oncology") + generator.logistic(size=rows)
    columns = {
        "patient": [f"p{seed}-{row // 2}" for row in range(rows)],
        "age": age.tolist(),
        "ward": ward.tolist(),
        "admitted": (np.datetime64("2023-01-01") + generator.integers(700, size=rows)).tolist(),
        "readmitted": np.where(risk > 1, "yes", "no").tolist(),
        "severity": np.array(["low", "medium", "high"])[np.digitize(risk, [-1, 1])].tolist(),
        "cost": (1000 + 100 * risk).round(2).tolist(),
    }
    if gaps:
        columns["age"][:3] = "", 900, -900
        columns["ward"][3:5] = "", "maternity"
        columns["admitted"][5:7] = "", "1980-05-05"
    lines = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
