"""A model's name means the files that `llama-server -hf` would take."""

import dataclasses

import pytest

from harness.situations import facts, situation
from llamarig.common.errors import InputError
from llamarig.config import models
from llamarig.planning import modelfiles, pins
from llamarig.protocol.pins import ModelPin, PinnedFile

URL = "https://huggingface.co/o/r/tree/main"
SPLIT = "m-Q6_K/m-Q6_K-00001-of-00002 m-Q6_K/m-Q6_K-00002-of-00002"


def listing(names, size=1):
    return [PinnedFile(f"{name}.gguf", size) for name in names.split()]


def stems(files):
    return " ".join(file.path.removesuffix(".gguf") for file in files)


@pytest.mark.parametrize(
    ("name", "part", "files", "expected"),
    [
        ("o/r:Q4_K_M", "model", "m-NEO-Imatrix-Q4_K_M m-NEO-Imatrix-Q6_K", "m-NEO-Imatrix-Q4_K_M"),
        ("o/r", "model", "imatrix m-imatrix-Q6_K", "m-imatrix-Q6_K"),
        ("o/r", "model", "m-f16 m-Q8_0", "m-Q8_0"),
        ("o/r:Q4_K_M", "model", "m-UD-Q4_K_M m-Q8_0", "m-UD-Q4_K_M"),
        ("o/r", "model", "dflash-m-Q4_K_M m-Q5_K_M m-Q6_K mmproj-Q8_0", "m-Q5_K_M"),
        ("o/r:Q8_0", "model", "m-UD-Q4_K_XL MTP/m-Q8_0-MTP", "o/r has no Q8_0 GGUF. It has: UD-Q4_K_XL."),
        ("o/r:Q8_0", "model", "m-Q8_0 MTP/m-Q8_0-MTP mtp-m-Q8_0 dflash-m-Q8_0", "m-Q8_0"),
        ("o/r:Q8_0", "drafter", "m-Q8_0 MTP/m-Q8_0-MTP", "MTP/m-Q8_0-MTP"),
        ("o/r:Q8_0", "model", "m-mtp-Q8_0 m-Q4_0", "m-mtp-Q8_0"),
        ("o/r", "mmproj", "m-Q8_0 mmproj-BF16 mmproj-F32", "mmproj-BF16"),
        (f"{URL}/m-Q6_K", "model", f"m-Q4_K_M {SPLIT}", SPLIT),
        (f"{URL}/m-Q6_K/?not-for-all-audiences=true", "model", f"m-Q4_K_M {SPLIT}", SPLIT),
        (f"{URL}/m-Q6", "model", f"m-Q4_K_M {SPLIT}", "o/r has no GGUF in m-Q6/. Did you mean 'm-Q6_K/'?"),
        (URL, "model", f"m-Q4_K_M {SPLIT}", "m-Q4_K_M"),
    ],
)
def test_the_model(name, part, files, expected):
    try:
        found = stems(modelfiles.select(models.parse(name), part, listing(files))[0])
    except InputError as error:
        found = str(error)
    assert found == expected


SAFETENSORS = "config.json model.safetensors tokenizer.json"
NOT_MADE = "o/r has no GGUF files and cannot be converted: the converter makes only Q8_0, F16, BF16, F32."


@pytest.mark.parametrize(
    ("name", "beside", "expected"),
    [
        ("o/r", "README.md", (SAFETENSORS, "Q8_0")),
        ("o/r:F16", "onnx/model.safetensors", (SAFETENSORS, "F16")),
        ("o/r", "m-Q8_0.gguf", ("m-Q8_0.gguf", "")),
        ("o/r:Q4_K_M", "", NOT_MADE),
    ],
)
def test_safetensors_are_converted_only_where_there_is_no_gguf(name, beside, expected):
    repository = [PinnedFile(path, 1) for path in f"{SAFETENSORS} {beside}".split()]
    try:
        files, converted_to = modelfiles.select(models.parse(name), "model", repository)
        found = (" ".join(file.path for file in files), converted_to)
    except InputError as error:
        found = error.cause
    assert found == expected


def pinned(files, revision="1", size=1):
    found = listing(files, size)
    return ModelPin("o/r", "o/r", revision, found[:1], companions=modelfiles.companions(found[0].path, found))


def service(folder, entry="{model: o/r}"):
    return situation(folder, entry, facts()).host.service("chat")


@pytest.mark.parametrize(
    ("entry", "files", "expected"),
    [
        ("", "m-Q4_K_M mmproj-F32 mmproj-F16 mmproj-Q8_0", {"mmproj": "mmproj-Q8_0"}),
        ("", "a/m-Q8_0 mmproj-Q8_0 a/mmproj-F16 b/mmproj-Q8_0", {"mmproj": "a/mmproj-F16"}),
        ("args: --no-mmproj", "m-Q8_0 mmproj-F16", {}),
        ("mmproj: /own.gguf", "m-Q8_0 mmproj-F16", {}),
        ("", "m-Q8_0 mtp-m", {}),
        ("args: {spec-type: draft-mtp}", "m-Q8_0 mtp-m", {"drafter": "mtp-m"}),
        ("args: {spec-type: mtp}", "m-Q4_0 MTP/m-F16-MTP MTP/m-Q8_0-MTP", {"drafter": "MTP/m-Q8_0-MTP"}),
        ("args: {spec-type: draft-mtp}", "m-mtp-Q8_0 m-mtp-Q4_0", {}),
        ("args: {spec-type: draft-dflash}", "m-Q8_0 mtp-m dflash-m-Q8_0", {"drafter": "dflash-m-Q8_0"}),
    ],
)
def test_its_companions(tmp_path, entry, files, expected):
    found = pins.with_companions(service(tmp_path, f"{{model: o/r, {entry}}}"), {"model": pinned(files)})
    assert {part: stems(pin.files) for part, pin in found.items() if part != "model"} == expected


def test_refresh_follows_a_projectors_bytes_and_adds_none_by_itself(tmp_path):
    chat, newer = service(tmp_path), pinned("m-Q8_0 mmproj-F16", "2")
    old = pins.with_companions(chat, {"model": pinned("m-Q8_0 mmproj-F16")})
    assert pins.refreshed(chat, old, {"model": newer}) == old
    changed = dataclasses.replace(newer, companions={"mmproj": listing("mmproj-F16", size=2)})
    assert pins.refreshed(chat, old, {"model": changed})["mmproj"].revision == "2"
    assert list(pins.refreshed(chat, {"model": pinned("m-Q8_0")}, {"model": newer})) == ["model"]


QUANTS = "m-Q4_K_M m-UD-Q4_K_M m-IQ4_XS mmproj-F16 mmproj-BF16 a-Q8_0 b-Q8_0"
QUANTS += " BF16/m-BF16-00001-of-00002 BF16/m-BF16-00002-of-00002"
QUANT_FILES = [PinnedFile(f"{name}.gguf", 1) for name in QUANTS.split()]


@pytest.mark.parametrize(
    ("ending", "part", "expected"),
    [
        (":q4_k_m", "model", "m-Q4_K_M"),
        ("", "model", "m-Q4_K_M"),
        (":UD-Q4_K_M", "model", "m-UD-Q4_K_M"),
        (":bf16", "model", "BF16/m-BF16-00001-of-00002 BF16/m-BF16-00002-of-00002"),
        (":BF16", "mmproj", "mmproj-BF16"),
        (":F16", "model", "o/r has no F16 GGUF. It has: BF16, IQ4_XS, Q4_K_M, Q8_0, UD-Q4_K_M."),
        (":Q8_0", "model", "o/r:Q8_0 is ambiguous. Name one file: o/r/a-Q8_0.gguf, o/r/b-Q8_0.gguf."),
    ],
)
def test_which_files_a_name_means(ending, part, expected):
    try:
        files, _ = modelfiles.select(models.parse(f"o/r{ending}"), part, QUANT_FILES)
        found = " ".join(file.path.removesuffix(".gguf") for file in files)
    except InputError as error:
        found = str(error)
    assert found == expected
