"""The container files, as their own tools read them, and the manual's commands for them."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
REAL, DEMO = "docker-compose.yml", "docker-compose.demo.yml"
SITES = ["central", "coast", "north"]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH; .ci/run installs it")


def tool(name, *arguments, **environment):
    environment["PATH"] = os.environ["PATH"]
    done = subprocess.run(
        [program(name), *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def project(file, **environment):
    """Without the checkout's own .env."""
    arguments = "--env-file", os.devnull, "--file", file, "config", "--format", "json"
    return json.loads(tool("docker-compose", *arguments, **environment))


def commands(page):
    """The words of each command that the page gives for the hub or a site."""
    text = (ROOT / page).read_text("utf-8").replace("\\\n", "")
    return [shlex.split(line) for line in re.findall(r"^(?:hub|site)\$ +(.*)", text, re.M)]


def manual_site():
    """The manual's `docker run` of a site, in the form of a Compose service."""
    (words,) = (words for words in commands("docs/containers.md") if words[:2] == ["docker", "run"])
    volumes = [words[n + 1].split(":") for n, word in enumerate(words) if word == "-v"]
    return {
        "restart": words[words.index("--restart") + 1],
        "command": words[words.index("hushfed") :],
        "volumes": [
            {
                "type": "bind" if source.startswith("/") else "volume",
                "source": source,
                "target": target,
                "read_only": "ro" in "".join(options),
            }
            for source, target, *options in volumes
        ],
    }
