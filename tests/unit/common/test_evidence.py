"""What is kept of a server's log as evidence. The lines are as llama-server 6191 and 9222 print them."""

import pytest

from llamarig.common import evidence, signatures


@pytest.mark.parametrize(
    "line",
    [
        '0.03.010.104 W srv    operator(): got exception: {"error":{"message":"No role in: {\\"content\\":\\"zebra',
        'got exception: {"code":500,"message":"parse error; last read: zebra',
        "0.03.245.476 D slot process_toke: id  3 | task 0 | n_decoded = 2, next token:  6838 'zebra'",
        "slot process_toke: id  0 | task 0 | n_decoded = 2, next token:  6838 'zebra'",
        "srv  update_chat_: Parsing chat message: zebra two",
        "srv  params_from_: Grammar: root ::= zebra",
        "srv  log_server_r: request:  zebra",
        "Parsing input with format Content-only: zebra two",
        "Note: zebra",
        "second zebra line",
        "  what():  Failed to parse input at pos 12: zebra",
        "  what():  zebra",
        "INFO 01-02 10:00:00 [logger.py:43] Received request chatcmpl-1: prompt: 'zebra', params: SamplingParams()",
        "ValueError: zebra is no tool",
    ],
)
def test_a_users_text_is_left_out(line):
    assert "zebra" not in evidence.redact(line)


@pytest.mark.parametrize(
    "line",
    [
        "0.03.553.066 I slot      release: id  1 | task 11 | stop processing: n_tokens = 43, truncated = 0",
        "srv  log_server_r: request: POST /v1/chat/completions 127.0.0.1 200",
        "prompt eval time =     156.40 ms /    19 tokens (    8.23 ms per token,   121.48 tokens per second)",
        "/src/ggml/src/ggml.c:1690: GGML_ASSERT(view_src == NULL) failed",
        "CUDA error: an illegal memory access was encountered",
        "  current device: 0, in function ggml_backend_cuda_synchronize at ggml-cuda.cu:2605",
        "#3  0x00007f3c in ggml_abort () from /lib/libggml-base.so",
        "llamarig: process 77 was killed by signal 11",
    ],
)
def test_what_tells_of_a_fault_stays(line):
    assert evidence.redact(line) == line


@pytest.mark.parametrize(
    "line",
    [
        "  what():  std::bad_alloc",
        "llama_model_load: error loading model: unknown model architecture: 'modern'",
        "./llama-server: error while loading shared libraries: libcuda.so.1: cannot open shared object file",
    ],
)
def test_a_known_fault_is_still_recognised(line):
    assert signatures.match(evidence.redact(line)) is signatures.match(line) is not None
