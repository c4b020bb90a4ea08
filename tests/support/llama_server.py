"""A real llama.cpp server, with a tiny vision model whose answers are short and meaningless."""

import string
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import gguf
import numpy as np

from tests.support import processes

BINARY = processes.TOOLS / "llama/bin/llama-server"
WIDTH = 32
END = "</s>"
CONTROLS = ["<unk>", "<s>", END, "<start_of_image>", "<end_of_image>"]
TOKENS = [*CONTROLS, "▁", "Move", *(f"<0x{byte:02X}>" for byte in range(256))]
CLOSERS = '.\n"{]}'
"""Best first. `{` is before `]` so that a list gets one row."""
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def token(character):
    return TOKENS.index(f"<0x{ord(character):02X}>")


def preferences(closers):
    """A logit for each token. The gaps between closers keep their order under sampling."""
    logits = np.full(len(TOKENS), -20.0)
    logits[[token(character) for character in string.printable]] = -10
    logits[[token(character) for character in string.ascii_letters + string.digits]] = 0
    logits[[token(character) for character in "12345"]] = 2
    ranked = [TOKENS.index(END), *map(token, closers + ",")]
    logits[ranked] = 8 * np.arange(len(ranked), 0, -1) + 2
    logits[TOKENS.index("Move")] = logits[token(closers[0])] - 4  # So that a caption has a word.
    return logits


def noise(random, *shape):
    return random.normal(0, 0.02, shape)


def save(writer, tensors):
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_language_model(path, random):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(32768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.CONTROL] * len(CONTROLS) + [kinds.NORMAL] * 2 + [kinds.BYTE] * 256
    )
    writer.add_eos_token_id(TOKENS.index(END))
    writer.add_add_space_prefix(False)
    writer.add_chat_template(TEMPLATE)

    # The last token lights one dimension, which picks a column of logits. Each closer passes
    # the lead to the next, so free text soon reaches whichever one its grammar is waiting for.
    states = np.zeros(len(TOKENS), int)
    output = noise(random, len(TOKENS), WIDTH)
    output[:, 0] = preferences(CLOSERS) / WIDTH**0.5
    for state, closer in enumerate(CLOSERS, 1):
        states[token(closer)] = state
        output[:, state] = preferences(CLOSERS[state:] + CLOSERS[:state]) / WIDTH**0.5
    output[:, : len(CLOSERS) + 1] += noise(random, len(TOKENS), 1)
    tensors = {"token_embd.weight": np.eye(WIDTH)[states] * WIDTH**0.5, "output.weight": output}
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        tensors[f"{name}.weight"] = np.ones(WIDTH)
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        tensors[f"blk.0.{name}.weight"] = noise(random, WIDTH, WIDTH)
    save(writer, tensors)


def write_projector(path, random):
    """Gemma 3's layout: an image is shrunk to 8x8 patches, which are pooled to 16 tokens."""
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("gemma3")
    writer.add_vision_image_size(32)
    writer.add_vision_patch_size(4)
    writer.add_vision_projector_scale_factor(2)
    writer.add_vision_embedding_length(WIDTH)
    writer.add_vision_feed_forward_length(2 * WIDTH)
    writer.add_vision_projection_dim(WIDTH)
    writer.add_vision_block_count(1)
    writer.add_vision_head_count(1)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    shapes = {
        "v.patch_embd": (WIDTH, 3, 4, 4),
        "v.position_embd": (64, WIDTH),
        "v.blk.0.ffn_up": (2 * WIDTH, WIDTH),
        "v.blk.0.ffn_down": (WIDTH, 2 * WIDTH),
        "mm.input_projection": (WIDTH, WIDTH),
    } | {f"v.blk.0.attn_{name}": (WIDTH, WIDTH) for name in ["q", "k", "v", "out"]}
    tensors = {f"{name}.weight": noise(random, *shape) for name, shape in shapes.items()}
    for name in ["v.blk.0.ln1", "v.blk.0.ln2", "mm.soft_emb_norm"]:
        tensors[f"{name}.weight"] = np.ones(WIDTH)
    save(writer, tensors)


def write_model(folder):
    """Returns the paths of the language model and its vision projector."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    model, projector = folder / "tiny-vlm.gguf", folder / "mmproj-tiny-vlm.gguf"
    random = np.random.default_rng(0)
    write_language_model(model, random)
    write_projector(projector, random)
    return model, projector


def is_healthy(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def running(folder, context=16384):
    """Writes the model and the server's log to `folder`, and yields the base URL."""
    model, projector = write_model(folder)
    port, log = processes.free_port(), Path(folder) / "llama-server.log"
    command = [BINARY, "--model", model, "--mmproj", projector, "--alias", "tiny-vlm"]
    command += ["--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["--ctx-size", context, "--parallel", 1, "--threads", 1]
    with processes.running(command, log) as process:
        processes.wait_until(lambda: process.poll() is not None or is_healthy(port), seconds=60)
        assert process.poll() is None, log.read_text(errors="replace")
        yield f"http://127.0.0.1:{port}/v1"
