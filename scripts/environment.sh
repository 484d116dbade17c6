# Sourced by the other scripts: makes .venv on first use, and brings it up to date when the pins change.
# Sets $checkout and puts the environment first on PATH. PYTHON chooses the interpreter, VENV the folder.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${VENV:-$checkout/.venv}

find_python() {
    for candidate in ${PYTHON:-python3 python3.11 python3.12 python3.13 python3.14 python}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "tabero-lake needs Python 3.11 or later; install it, or name it in PYTHON" >&2
    return 1
}

find_python_3_12() {
    local candidate
    # A pyenv shim is on the PATH even when it refuses to run.
    for candidate in ${TABERO_LAKE_READERS_PYTHON:+"$TABERO_LAKE_READERS_PYTHON"} python3.12 \
        "$(pyenv prefix 3.12 2>/dev/null || true)/bin/python3.12" python; do
        "$candidate" -c 'import sys; assert sys.version_info[:2] == (3, 12); print(sys.executable)' 2>/dev/null && return
    done
    echo "no Python 3.12 found; set TABERO_LAKE_READERS_PYTHON" >&2
    return 1
}

# install_extras EXTRA...: the package, editable, with these extras of pyproject.toml.
install_extras() {
    local extras stamp wanted
    extras=$(IFS=,; echo "$*")
    stamp=$venv/.installed-${extras:-base}
    wanted=$(cat "$checkout/pyproject.toml" "$checkout/constraints.txt" | cksum)
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted $checkout" ] && return
    echo "Installing tabero-lake into $venv ..." >&2
    if [ ! -x "$venv/bin/pip" ]; then
        local python
        python=$(find_python)
        "$python" -m venv "$venv"
    fi
    [ -x "$venv/bin/uv" ] || "$venv/bin/python" -m pip install --quiet --disable-pip-version-check uv >&2
    (cd "$checkout" && "$venv/bin/uv" pip install --quiet --compile-bytecode --python "$venv/bin/python" \
        --constraint constraints.txt --editable ".${extras:+[$extras]}")
    echo "$wanted $checkout" >"$stamp"
}

export PATH=$venv/bin:$PATH
