# Sourced by scripts/demo and scripts/test, from the project's root.
#
# With MNEME_OFFLINE=1 nothing is downloaded: the environment borrows the packages of the Python
# that is in use, and pip takes any others from the wheels in $PIP_FIND_LINKS.

offline() { [ "${MNEME_OFFLINE:-0}" = 1 ]; }

# Creates a virtual environment in $1 unless there is one, and puts it first on the PATH.
enter_environment() {
  local python=${PYTHON:-python3}
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    { echo "Mneme needs Python 3.11 or later; set PYTHON to one." >&2; exit 3; }
  [ -x "$1/bin/pip" ] || "$python" -m venv "$1"
  if offline; then
    "$python" -c 'import site; print(*site.getsitepackages(), sep="\n")' \
      >"$("$1/bin/python" -c 'import site; print(site.getsitepackages()[0])')/borrowed.pth"
    export PIP_NO_INDEX=1
  fi
  export PATH="$PWD/$1/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1
}
