"""Small faults and slowdowns for the real llama.cpp tree. Each puts one statement after a line of its source.

With each of them, SmolLM2-135M still names Paris. Those that are `held_out` had no part in the choice of the gate's
thresholds.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    name: str
    file: str
    after: str
    statement: str
    held_out: bool = False
    replaces: bool = False  # the statement takes the place of that text

    def apply(self, tree):
        file = tree / self.file
        before, found, rest = file.read_text().partition(self.after)
        assert found, f"{self.file} has no {self.after!r}"
        file.write_text(before + (self.statement if self.replaces else f"{found}\n{self.statement}\n") + rest)


OPS, MODEL = "ggml/src/ggml-cpu/ops.cpp", "src/models/llama.cpp"
MASK = ("src/llama-kv-cache.cpp", "p0 = cells.pos_get(j);")
ATTENTION = (MODEL, 'cb(Vcur, "Vcur", il);')
STEP = ("src/llama-context.cpp", "        res->set_inputs(&ubatch);")
TWICE = "{ graph_compute(res->get_gf(), ubatch.n_tokens > 1); synchronize(); res->set_inputs(&ubatch); }"

WRONG = [
    Fault(
        "RoPE's position wraps at 1,536",
        "src/llama-graph.cpp",
        "ggml_backend_tensor_set(pos, ubatch->pos, 0, n_tokens*n_pos_per_embd*ggml_element_size(pos));",
        "for (int64_t i = 0; i < n_tokens; i++) ((llama_pos *) pos->data)[i] %= 1536;",
    ),
    Fault(
        "SiLU is scaled by 0.85, only in batches",
        OPS,
        "ggml_vec_swiglu_f32(nc, (float *) ((char *) dst->data + i1*(dst->nb[1])), src0_p, src1_p);",
        "if (nr > 8) ggml_vec_scale_f32(nc, (float *) ((char *) dst->data + i1*(dst->nb[1])), 0.85f);",
    ),
    Fault(
        "SiLU's slope is 1.15",
        "ggml/src/ggml-cpu/vec.cpp",
        "void ggml_vec_swiglu_f32(const int n, float * y, const float * x, const float * g) {",
        "{ for (int k = 0; k < n; k++) y[k] = x[k] / (1 + expf(-1.15f * x[k])) * g[k]; return; }",
        held_out=True,
    ),
    Fault(
        "the norm's epsilon is 1,000 times too large",
        OPS,
        "memcpy(&eps, dst_rms_norm->op_params, sizeof(float));",
        "eps *= 1000;",
    ),
    Fault("the mask hides what is 1,024 tokens back", *MASK, "if (p1 - p0 > 1024 && p0 > 3) goto skip;"),
    Fault("the mask hides every 32nd token", *MASK, "if (p0 % 32 == 31 && p0 != p1) goto skip;", held_out=True),
    Fault(
        "Q8_0's dequantisation loses 2 values of each block",
        "ggml/src/ggml-quants.c",
        "y[i*qk + j] = x[i].qs[j]*d;",
        "if (j >= qk - 2) y[i*qk + j] = 0;",
    ),
    Fault(
        "attention is 15% too sharp, only for single tokens",
        *ATTENTION,
        "if (n_tokens == 1) Qcur = ggml_scale(ctx0, Qcur, 1.15f);",
    ),
    Fault(
        "one layer's feed-forward result is dropped",
        MODEL,
        'cb(cur, "ffn_out", il);',
        "if (il == 14) cur = ggml_scale(ctx0, cur, 0.0f);",
        held_out=True,
    ),
    Fault(
        "the mask hides every 8th token, only in the second slot",
        *MASK,
        "if (seq_id == 1 && p0 % 8 == 7 && p0 != p1) goto skip;",
    ),
    Fault("the logits are scaled by 0.85", MODEL, 'cb(cur, "result_norm", -1);', "cur = ggml_scale(ctx0, cur, 0.85f);"),
    Fault(
        "values are scaled by 0.85, only where slots share a batch",
        *ATTENTION,
        "if (ubatch.n_seqs_unq > 1) Vcur = ggml_scale(ctx0, Vcur, 0.85f);",
        held_out=True,
    ),
]
SLOW = [
    Fault("batches take twice as long", *STEP, f"if (ubatch.n_tokens > 64) {TWICE}"),
    Fault("tokens past 1,024 take twice as long", *STEP, f"if (ubatch.n_tokens == 1 && ubatch.pos[0] > 1024) {TWICE}"),
    Fault("slots that share a batch take twice as long", *STEP, f"if (ubatch.n_seqs_unq > 1) {TWICE}", held_out=True),
    Fault("every second token takes twice as long", *STEP, f"if (ubatch.n_tokens == 1 && ubatch.pos[0] % 2) {TWICE}"),
]
# On a GPU, these stand in for the faults in the CPU's kernels.
WRONG_ON_CUDA = [
    Fault(
        "RoPE's position wraps at 1,536 in the CUDA kernel",
        "ggml/src/ggml-cuda/rope.cu",
        "const float theta_base = pos[i2]*",
        "const float theta_base = (pos[i2] % 1536)*",
        replaces=True,
    ),
    Fault(
        "SiLU is scaled by 0.85 in the CUDA kernel for batches",
        "ggml/src/ggml-cuda/unary.cu",
        "ggml_cuda_cast<float>(g[j1]));",
        "if (k / n > 8) dst[i] = ggml_cuda_cast<T>(ggml_cuda_cast<float>(dst[i]) * 0.85f);",
    ),
    *(fault for fault in WRONG[1:] if fault.file.startswith("src/")),
]
