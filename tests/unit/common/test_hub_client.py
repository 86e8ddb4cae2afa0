"""Where the Hub's token goes when a request is redirected."""

import httpx2
import pytest

from llamarig.common import hub_client


@pytest.mark.parametrize(
    ("target", "gets_token"),
    [
        ("https://huggingface.co/file", True),
        ("http://huggingface.co/file", False),
        ("https://huggingface.co.example.com/file", False),
        ("https://storage.example.com/file", False),
    ],
)
def test_a_mirror_may_redirect_with_the_token_to_the_hub_alone(monkeypatch, target, gets_token):
    def answer(request):
        if request.url.host == "mirror.example.com":
            return httpx2.Response(302, headers={"Location": target})
        return httpx2.Response(200, text=request.headers.get("Authorization", ""))

    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    monkeypatch.setattr(hub_client.huggingface_hub, "get_session", lambda: client)
    with hub_client.get("https://mirror.example.com/file", "file", {"Authorization": "Bearer t"}, 1) as response:
        assert response.read() == b"Bearer t" * gets_token
