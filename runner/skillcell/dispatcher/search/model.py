"""A local embedding model: an ONNX encoder whose token vectors are averaged. Only `fetch` uses the network."""

import os
import unicodedata
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten
from skillcell.dispatcher.search.lexical import Floats

DEFAULT = "Xenova/all-MiniLM-L6-v2"
_REVISIONS = {DEFAULT: "751bff37182d3f1213fa05d7196b954e230abad9"}
_FILES = "tokenizer.json", "onnx/model_quantized.onnx"
# A model knows a writing system, such as Latin or Cyrillic, if this many of its tokens end in a letter of it.
_SCRIPT_TOKENS = 1000
# It can read a text if this share of the letters are in writing systems that it knows.
_KNOWN_SHARE = 0.8


@lru_cache(65_536)
def _script(character: str) -> str:
    """A letter's writing system, which is the first word of its Unicode name. Other characters have none."""
    return unicodedata.name(character, "").partition(" ")[0] if character.isalpha() else ""


def normalised(vector: Floats) -> Floats:
    return vector / np.float32(max(float(np.sqrt((vector * vector).sum())), 1e-9))


class EmbeddingModel:
    """Turns a text into a vector of length 1, so that the dot product of two says how alike their meanings are."""

    def __init__(self, name: str, tokenizer: Path, weights: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        import tokenizers

        self.name = name
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # It gets one thread, which leaves the other cores for calls.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [one.name for one in self._session.get_inputs()]
        read = tokenizers.Tokenizer.from_file(str(tokenizer))
        read.padding, read.truncation = None, tokenizers.Truncation(max_length=limits.MODEL_TOKENS)
        self._tokenizer = read.compile()
        endings = Counter(_script(token[-1]) for token in self._tokenizer.get_vocab() if token)
        self._scripts = {"", *(script for script, count in endings.items() if count >= _SCRIPT_TOKENS)}
        self.size = len(self.embed(""))

    def _known(self, text: str) -> str:
        """The text with spaces in place of the letters that the model does not know."""
        return text if text.isascii() else "".join(one if _script(one) in self._scripts else " " for one in text)

    def reads(self, text: str) -> bool:
        """Whether the text's vector would mean anything. An English model's vector of a Chinese request is noise."""
        letters = "".join(filter(str.isalpha, text))
        if not letters:
            return False
        known = self._known(letters).replace(" ", "")
        # The share is counted in bytes, so that a Han character weighs as much as a few Latin letters.
        return len(known.encode()) >= _KNOWN_SHARE * len(letters.encode())

    def embed(self, text: str) -> Floats:
        """One text at a time: a quantised model scales a batch as a whole, so texts in it would affect each other."""
        ids = np.array([self._tokenizer.encode(self._known(text[: limits.INDEXED_CHARS])).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        outputs = self._session.run(None, {name: given[name] for name in self._inputs})
        token_vectors = outputs[0][0]
        return normalised(token_vectors.mean(0))


def _open(name: str | None, download: bool) -> EmbeddingModel:
    name = name or DEFAULT
    try:
        if (folder := Path(name).expanduser()).is_dir():
            return EmbeddingModel(name, *(folder / file for file in _FILES))
        from huggingface_hub import hf_hub_download

        revision = _REVISIONS.get(name)
        paths = (hf_hub_download(name, file, revision=revision, local_files_only=not download) for file in _FILES)
        return EmbeddingModel(name, *(Path(str(path)) for path in paths))
    except ImportError as error:
        hint = "Install it with `pip install 'skillcell[search]'`, then run `skillcell model fetch`."
        raise SkillcellError("unavailable", f"The extra `search` is not installed ({error.name}).", hint) from error
    except Exception as error:  # These libraries' errors share no narrower base.
        reason = shorten(" ".join(str(error).split())).rstrip(".")
        hint = f"`skillcell model fetch` gets one from the hub. A folder needs {' and '.join(_FILES)}."
        raise SkillcellError("unavailable", f"The model {name} cannot be loaded: {reason}.", hint) from error


def load(name: str | None) -> EmbeddingModel | None:
    """From a folder, or from the hub's cache on this machine. `none` asks for lexical search alone."""
    return None if name == "none" else _open(name, download=False)


def fetch(name: str | None) -> EmbeddingModel | None:
    return None if name == "none" else _open(name, download=True)
