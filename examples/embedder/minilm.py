"""all-MiniLM-L6-v2 on the CPU, in its ONNX form, which needs no PyTorch."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

NAME = "all-MiniLM-L6-v2"
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


class TooLongError(ValueError):
    pass


class Model:
    def __init__(self):
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        # Two texts that differ only past a cut would get one vector, so a long one is refused.
        tokenizer.truncation = tokenizer.padding = None
        self.tokenizer = tokenizer.compile()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # each request has a thread of its own
        self.session = onnxruntime.InferenceSession(
            hf_hub_download(REPOSITORY, "onnx/model.onnx"),
            options,
            providers=["CPUExecutionProvider"],
        )

    def embed(self, text):
        """Returns the text's unit vector, and its number of tokens."""
        ids = np.array([self.tokenizer.encode(text).ids], dtype=np.int64)
        if ids.size > MAX_TOKENS:
            raise TooLongError(f"the input has {ids.size} tokens, and {NAME} reads {MAX_TOKENS}")
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        mean = self.session.run(["last_hidden_state"], inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean), ids.size
