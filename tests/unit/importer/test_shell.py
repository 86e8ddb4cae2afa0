"""Scripts are followed as the shell would run them, without arguments."""

import pytest

from llamarig.common.errors import InputError
from llamarig.importer import saving


def read(text):
    return saving.read(text.encode(), "input", None, "")


def contexts(text):
    return {name: role.get("args", {}).get("ctx-size") for name, role in read(text).roles.items()}


@pytest.mark.parametrize(
    ("assignment", "model"),
    [
        ('D=$(dirname "$0")', "~/m/x.gguf"),
        ('D="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"', "~/m/x.gguf"),
        ('D="$(cd -- "$(dirname -- "$(readlink -f "$0")")/../lib" >/dev/null 2>&1 && pwd -P)"', "~/lib/m/x.gguf"),
        ("cd /srv; D=$(pwd)", "/srv/m/x.gguf"),
        ("D=${0%/*}", "~/m/x.gguf"),
        ("D=`pwd`", "~/m/x.gguf"),
        ("F=/srv/a/b.txt; D=$(dirname $F)", "/srv/a/m/x.gguf"),
        ("D=$(find / -name m | head -1)", "~/models/x.gguf"),
    ],
)
def test_a_path_from_the_scripts_own_folder(assignment, model):
    assert read(f'{assignment}\nllama-server -m "$D/m/x.gguf"').roles["x"]["model"] == model


@pytest.mark.parametrize(
    "before",
    [
        "C=$((4 * 1024))",
        "K=4; C=$((K*1024))",
        ': "${C:=4096}"',
        'C=""; C=${C:-${OTHER:-${THIRD:-4096}}}',
        "F=ctx-4096.txt; G=${F#*-}; C=${G%.*}",
        'C=4096\nwhile [[ $# -gt 0 ]]; do\n case "$1" in\n -c|--ctx) C="$2"; shift 2;;\n *) exit 1;;\n esac\ndone',
        'C=4096\nwhile getopts "c:" o; do case $o in c) C=$OPTARG;; esac; done',
        "BIG=1\nif [ $BIG = 0 ]; then C=1; elif [[ $BIG == 1 && -z ${SMALL:-} ]]; then C=4096; else C=2; fi",
        'C=4096; [ -n "${BIG:-}" ] && C=1',
        "C=4096\nif [ ! -f /x ]; then\n C=1\n exit 1\nfi",
        "C=4096; command -v x >/dev/null || { C=1; exit 1; }",
        'case "${SIZE:-big}" in\n small) C=1 ;;\n big | large) C=4096 ;;\n *) C=2 ;;\nesac',
        "choose() { C=$1; }\nchoose 4096",
        "C=4096\ncat <<EOF\nC=1\nllama-server -m /usage.gguf\nEOF",
    ],
)
def test_variables_have_the_values_that_the_shell_gives_them(before):
    imported = read(f"{before}\nllama-server -hf a/b -c $C")
    assert imported.roles == {"b": {"engine": "llama.cpp", "model": "a/b", "args": {"ctx-size": 4096}}}
    assert imported.warnings == []


def test_a_branch_that_depends_on_the_machine_is_reported():
    imported = read("if nvidia-smi; then\n C=1\nelse\n C=2\nfi\nllama-server -hf a/b -c $C")
    assert imported.roles["b"]["args"] == {"ctx-size": 1} and "Check what comes from C" in imported.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        "C=2\ncase $1 in\n one) M=a/one-GGUF; C=1;;\n two) M=a/two-GGUF;;\n *) exit;;\nesac\nllama-server -hf $M -c $C",
        'serve() {\n llama-server -hf "a/$1" -c "$2"\n}\none() { serve one 1; }\ntwo() { serve two 2; }',
        "for each in one:1 two:2; do llama-server -hf a/${each%:*} -c ${each#*:} & done",
        "alias one='/opt/llama-server -hf a/one -c 1'\nalias two='llama-server -hf a/two -c 2'",
        "$env:A=0; llama-server.exe -hf a/one -c 1;$C = 2; llama-server.exe -hf a/two -c $C",
        "REM llama-server.exe -hf a/old\nllama-server.exe -hf a/one -c 1\nllama-server.exe -hf a/two -c 2",
        'if [ "${1:-}" = up ]; then\n llama-server -hf a/one -c 1\n (cd /x && llama-server -hf a/two -c 2)\nfi',
    ],
)
def test_each_model_of_a_script_becomes_a_role(text):
    assert contexts(text) == {"one": 1, "two": 2}


def test_optional_flags_are_added_only_where_they_would_be():
    text = """
    ARGS=(-hf a/b); NONE=(); MORE="-c 1"; COPY=$MORE
    if [[ -n "${DRAFT:-}" ]]; then ARGS+=(--spec-type draft-simple); fi
    [ "${JINJA:-1}" -eq 1 ] && ARGS+=(--jinja)
    llama-server "${ARGS[@]}" "${NONE[@]}" $COPY ${KEY:+--api-key "$KEY"} ${MORE:+-np 2}
    """
    imported = read(text)
    assert (imported.roles["b"]["args"], imported.warnings) == ({"jinja": True, "ctx-size": 1, "parallel": 2}, [])


def test_a_card_that_the_script_also_prints_is_still_chosen():
    assert read("export CUDA_VISIBLE_DEVICES=1\necho $CUDA_VISIBLE_DEVICES\nllama-server -hf a/b").roles["b"][
        "gpus"
    ] == [1]


def test_a_unit_that_a_script_writes_is_read():
    text = "C=1\nsudo tee /etc/x.service <<EOF\n[Service]\nExecStart=/bin/llama-server -hf a/b \\\\\n -c $C\nEOF\n"
    assert contexts(text) == {"b": 1} and "env" not in read(text).roles["b"]


@pytest.mark.parametrize(
    "text",
    [
        "{ " * 100,
        ".PHONY: a\nA = $(A)$(A)$(A)$(A)\na:\n\t$(A)\n",
        "apiVersion: v1\nkind: Pod\ncontainers:\n- env:\n" + "  - {name: A, value: x$(A)$(A)}\n" * 40,
        "A=(x)\n" + 'A+=("${A[@]}")\n' * 40,
        "for a in 1 2 3 4 5 6 7 8 9; do\n" * 8 + "done\n" * 8,
    ],
)
def test_what_would_not_end_is_refused(text):
    with pytest.raises(InputError, match="over"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        r"""
<# Starts it. #>
param(
    [Parameter(Mandatory = $false)][string]$Name = "x.gguf",  # the model
    [int]$Context = 1,
    [switch]$Cpu
)
$root = Split-Path -Parent $MyInvocation.MyCommand.Path
$server = Join-Path $root 'bin\llama-server.exe'
$layers = if ($Cpu) { 0 } else { 99 }
$key = (Get-Content -LiteralPath key.txt -Raw).Trim()
if (-not (Test-Path $server)) {
    throw "It is missing."
}
$flags = @("-m", (Join-Path $root $Name), "-ngl", $layers,
    '--api-key', $key)
if ($Cpu) { $flags += "--no-mmap" }
elseif ($Context -eq 1) {
    $flags += @("-c", "$($Context)")
}
else { $flags += "--mlock" }
$process = Start-Process -FilePath $server -ArgumentList $flags -NoNewWindow -PassThru
""",
        r"""Start-Process "C:\l\llama-server.exe" -ArgumentList "-m D:\m\x.gguf -ngl 99 -c 1" -Wait""",
        r"""
@echo off
setlocal enabledelayedexpansion
set LAYERS=99
if not defined LAYERS set LAYERS=1
if "%~1"=="" (set CTX=1) else (set CTX=%~1)
if not exist "%~dp0x.gguf" (
    set LAYERS=0
    exit /b 1
) else (
    set "MODEL=%~dp0x.gguf"
)
start "llama" /B llama-server.exe -m "!MODEL!" -ngl %LAYERS% -c %CTX% %*
""",
        "for layers in 99 30 0; do\n if llama-server -m x.gguf -ngl $layers -c 1; then exit 0; fi\ndone",
        "for n in 99 0; do\n if [ -e /x ]; then L=$n; break; fi\ndone\nllama-server -m x.gguf -ngl $L -c 1",
    ],
)
def test_one_server_behind_branches(text):
    (role,) = read(text).roles.values()
    assert role == {"engine": "llama.cpp", "model": "~/models/x.gguf", "args": {"n-gpu-layers": 99, "ctx-size": 1}}


def test_a_batch_files_menu_is_reported():
    text = "@echo off\n:one\nset M=a/one\ngoto run\n:two\nset M=a/two\n:run\nllama-server.exe -hf %M%"
    assert "Check what comes from M" in " ".join(read(text).warnings)


@pytest.mark.parametrize(("drafts", "flags"), [(1, ["spec-type", "ctx-size"]), (0, ["ctx-size"])])
def test_a_wrapper_that_filters_its_arguments(drafts, flags):
    text = f"""
    set -- -hf a/b --spec-type ngram-mod -c 1
    if [ {drafts} -gt 0 ]; then exec llama-server "$@"; fi
    KEPT=(); skip=0
    for word in "$@"; do
      if [ $skip = 1 ]; then skip=0; continue; fi
      case "$word" in --spec-type|-md) skip=1; continue ;; esac
      KEPT+=("$word")
    done
    exec llama-server "${{KEPT[@]}}"
    """
    assert [list(role["args"]) for role in read(text).roles.values()] == [flags]


def test_a_sentence_in_a_script_does_not_end_it():
    text = "#!/bin/sh\nC=2\nllama-server -hf a/one -c 1 &\necho so far all is up now\nllama-server -hf a/two -c $C"
    assert contexts(text) == {"one": 1, "two": 2}


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("$R/snapshots/*/c-Q6_K.gguf", "a/b-GGUF/c-Q6_K.gguf"),
        ("$(ls -t $R/snapshots/*/c.gguf 2>/dev/null | head -n 1)", "a/b-GGUF/c.gguf"),
        ('"$(ls -d $R/snapshots/*/ | tail -1)/Q8_0/c.gguf"', "a/b-GGUF/Q8_0/c.gguf"),
        ("$R/snapshots/$(cat $R/refs/main)/c.gguf", "a/b-GGUF/c.gguf"),
        ("$(find $R -name c.gguf -print -quit)", "a/b-GGUF/c.gguf"),
        ("$(find $R/snapshots -name c-Q8_0-00001-of-00002.gguf)", "a/b-GGUF:Q8_0"),
        ("$(ls $R/snapshots/*/*UD-Q4_K_XL*.gguf | grep -v mmproj)", "a/b-GGUF:UD-Q4_K_XL"),
        ("$R/snapshots/*/big/*-00001-of-*.gguf", "a/b-GGUF/big/"),
        (f"$R/snapshots/{'f' * 40}/*Q8_0.gguf", f"a/b-GGUF@{'f' * 40}:Q8_0"),
        ("$R/snapshots/0123/c.gguf", "/hub/models--a--b-GGUF/snapshots/0123/c.gguf"),
    ],
)
def test_a_pattern_in_the_hubs_cache_names_a_model_on_the_hub(path, model):
    (role,) = read(f"R=/hub/models--a--b-GGUF\nllama-server -m {path}").roles.values()
    assert role["model"] == model


@pytest.mark.parametrize(
    ("path", "warning"),
    [
        ("$HF_HOME/hub/models--a--b/snapshots/*/*Q4*.gguf", "To choose one, write a/b:QUANT."),
        ("/srv/*.gguf", "is a pattern"),
        ("$(ls /hub/models--a--b/snapshots/*/*.gguf | grep Q8)", "write the value in its place"),
    ],
)
def test_a_pattern_that_names_no_one_file_is_reported(path, warning):
    assert warning in " ".join(read(f"llama-server -m {path}").warnings)
