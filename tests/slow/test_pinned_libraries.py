"""What hosts install is pinned whole, and has a wheel for each kind of host."""

import pytest

from harness import parts
from llamarig.agent.jobs import libraries

pytestmark = pytest.mark.slow
IMPORTS = {
    libraries.HUB: "from huggingface_hub import get_session",
    libraries.CONDA: "import rattler",
    libraries.GGUF: "import gguf",
    libraries.GATEWAY: "import aiohttp._http_parser, msgspec",
}


@pytest.mark.parametrize("version", parts.PYTHONS)
@pytest.mark.parametrize("library", IMPORTS, ids=lambda library: library.name)
def test_it_installs_here_and_downloads_for_a_spark(tmp_path, library, version):
    parts.run(parts.python(version), "-m", "venv", tmp_path / "venv")
    python, pinned = tmp_path / "venv/bin/python", [*libraries.PIP_OPTIONS, "--requirement", library.pins]
    parts.run(python, "-m", "pip", "install", *pinned)
    parts.run(python, "-m", "pip", "check")
    parts.run(python, "-c", IMPORTS[library])
    platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_17", "_2_27", "_2_28")]
    parts.run(python, "-m", "pip", "download", *pinned, *platforms, "--dest", tmp_path / "wheels")
    assert not list(tmp_path.glob("wheels/*x86_64*")) and list(tmp_path.glob("wheels/*aarch64*"))
