"""A Hugging Face language model, diagnosed on a text. No code of the model's own is run."""

import itertools
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from skipjax._common.extras import library
from skipjax._common.progress import OnProgress, unwatched
from skipjax.diagnosis.diagnosing import FEWEST_EXAMPLES, Diagnosis, diagnose
from skipjax.errors import SkipjaxError, blaming
from skipjax.objectives import PADDING

USUAL_PASSAGES, USUAL_CONTEXT = 32, 64
# Each piece has some 65,000 characters.
_MOST_PIECES = 1000
_MOST_CHARACTERS_IN_A_TOKEN, _FEWEST_CHARACTERS = 16, 100
# The logits of a batch are most of its memory.
_TOKENS_IN_A_BATCH = 512


def load_language_model(name: str) -> tuple[Any, Any]:
    """A model that predicts the next token, in float32, and its tokenizer."""
    torch, transformers = (library(one, "transformers", "for a language model") for one in ("torch", "transformers"))
    source, _, revision = name.removeprefix("hf://").partition("@")
    options = {"revision": revision or None, "trust_remote_code": False}
    transformers.logging.disable_progress_bar()
    fix = "name a model that the library transformers has the code for, since none of a model's own is run"
    with blaming(f"cannot load the language model {name!r}", fix):
        kinds = transformers.AutoConfig.from_pretrained(source, **options).architectures or ()
        if not any(kind.endswith(("ForCausalLM", "LMHeadModel")) for kind in kinds):
            raise SkipjaxError(
                f"{name} is a {', '.join(kinds) or 'model of no stated kind'}, and does not predict the next token; "
                "load it yourself, and pass it to skipjax.diagnosis.diagnose with its own examples"
            )
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            source, dtype=torch.float32, weights_only=True, output_loading_info=True, **options
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    if loading["missing_keys"]:
        raise SkipjaxError(f"{name} has no weights for {min(loading['missing_keys'])}; give the whole model")
    return model.to("cuda") if torch.cuda.is_available() else model, tokenizer


def passages_of(file: Path, tokenizer: Any, count: int, context: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Batches of tokens and their next ones, from evenly spaced places in a text. A short passage is padded."""
    from skipjax.data import pieces_of

    text = "".join(itertools.islice(pieces_of(file), _MOST_PIECES))
    count = min(count, len(text) // _FEWEST_CHARACTERS)
    starts = [len(text) * place // max(1, count) for place in range(count + 1)]
    rows = []
    for start, end in itertools.pairwise(starts):
        stretch = text[start : min(end, start + _MOST_CHARACTERS_IN_A_TOKEN * context)]
        # Half a word would make an odd first token.
        tokens = tokenizer(stretch[max(0, stretch.find(" ", 0, _MOST_CHARACTERS_IN_A_TOKEN)) :])["input_ids"]
        if len(tokens := tokens[: context + 1]) > 1:
            rows.append(np.pad(tokens, (0, context + 1 - len(tokens)), constant_values=PADDING))
    if len(rows) < FEWEST_EXAMPLES:
        raise SkipjaxError(f"{file} is too short to cut into passages; give a text of some pages at least")
    size = max(1, min(_TOKENS_IN_A_BATCH // context, len(rows) // 2))
    # Each batch has passages from all over the text.
    batches = [np.array(rows[first :: -(-len(rows) // size)]) for first in range(-(-len(rows) // size))]
    return [(np.maximum(batch[:, :-1], 0), batch[:, 1:]) for batch in batches]


def _logits(model: Any, tokens: Any) -> Any:
    return model(tokens, use_cache=False).logits


def diagnose_language_model(
    name: str,
    text: str | os.PathLike[str],
    *,
    passages: int = USUAL_PASSAGES,
    context: int = USUAL_CONTEXT,
    kinds: Collection[str] = ("block",),
    tolerance: float | None = None,
    on_progress: OnProgress = unwatched,
) -> Diagnosis:
    """`diagnose` a model that predicts the next token. It needs the extra `transformers`.

    Args:
        name: a Hugging Face model, as `owner/name` or `owner/name@revision`, or a folder that holds one.
        text: a UTF-8 file.
        passages: how many to take, evenly spaced, from its first 65 million characters. Each is one example.
        context: the tokens to predict in each.
        kinds: as for `diagnose`. Such a model needs every skip, so by default only its blocks are cut.
        tolerance: as for `diagnose`, in nats for each token.
        on_progress: called with the share of the work that is done.

    Returns:
        What `diagnose` does. A block is an attention or an MLP.
    """
    if passages < FEWEST_EXAMPLES or context < 1:
        raise SkipjaxError(f"{passages} passages of {context} tokens are too few; give {FEWEST_EXAMPLES} of 1 at least")
    if not Path(text).is_file():
        raise SkipjaxError(f"there is no file {text}; give a text for the model to predict")
    model, tokenizer = load_language_model(name)
    if context > (longest := getattr(model.config, "max_position_embeddings", None) or context):
        raise SkipjaxError(f"{name} reads at most {longest} tokens at once; give a context of that or less")
    batches = passages_of(Path(text), tokenizer, passages, context)
    return diagnose(_logits, model, batches, task="language", kinds=kinds, tolerance=tolerance, on_progress=on_progress)
