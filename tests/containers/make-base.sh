#!/usr/bin/env bash
# Makes, in a new folder, all that a build of the Dockerfile would download: a Buildah store that has
# a stand-in for its base image, and its wheels. So test_image.py needs no container registry.
# It needs root, buildah, debootstrap and pip.
set -euo pipefail
mkdir "${1:?usage: make-base.sh NEW_FOLDER}"
folder=$(realpath "$1")
cd "$(dirname "$0")/../.."
base=$(awk '$1 == "FROM" { print $2; exit }' Dockerfile)  # python:VERSION-slim-SUITE
IFS=:- read -r _ version _ suite <<<"$base"
extras=$(sed -n 's/^ARG EXTRAS="\(.*\)"$/\1/p' Dockerfile)

download_wheels() {
  python3 - "$extras" >"$folder/requirements.txt" <<'PYTHON'
import pathlib, sys, tomllib

settings = tomllib.loads(pathlib.Path("pyproject.toml").read_text("utf-8"))
print(*settings["build-system"]["requires"], *settings["project"]["dependencies"], sep="\n")
for extra in filter(None, sys.argv[1].split(",")):
    print(*settings["project"]["optional-dependencies"][extra], sep="\n")
PYTHON
  # The newest pip takes a third of the time of the one that came with Python 3.11.
  python3 -m pip install -qq --no-compile --target "$folder/pip" pip
  PYTHONPATH=$folder/pip python3 -m pip download -qq --only-binary :all: --python-version "$version" \
    --requirement "$folder/requirements.txt" --dest "$folder/wheels"
}

# In a mount namespace, so that no mount outlives a failure.
isolated() { unshare --mount "$@"; }
store() { isolated buildah --root "$folder/store" --runroot "$folder/run" --storage-driver overlay "$@"; }

download_wheels &
wheels=$!
trap wait EXIT

root=$folder/root
isolated debootstrap --variant=minbase --include=python3-venv "$suite" "$root" \
  >"$folder/log" || { tail "$folder/log" >&2; exit 1; }
rm -r "$root"/var/{cache/apt,lib/apt/lists} "$root"/usr/share/{doc,locale,man}  # less to copy
ln -s "/usr/bin/python$version" "$root/usr/local/bin/python"
printf '[global]\nno-index = true\nfind-links = /wheels\n' >"$root/etc/pip.conf"

container=$(store from scratch)
store add --quiet "$container" "$root" /
store config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin --env LANG=C.UTF-8 "$container"
store commit --quiet --rm "$container" "$base" >/dev/null
rm -r "$root"
wait "$wheels"
