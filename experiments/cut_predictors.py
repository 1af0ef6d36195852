"""Does R, a path share or a cosine predict the damage of a cut better than counting layers? Needs transformers.

skipjax sweep experiments/cuts-mlp.toml --out runs/cuts-mlp
python experiments/cut_predictors.py runs/cuts-mlp TEXT.txt experiments/results/cuts

Each predictor is signed so that more should mean more damage. Those signs were fixed before any cut was made.
The rival, counting, is whichever does best of three orders: from the input, from the output, and from both ends.
A language model whose cuts are in the output folder already is not run again.
"""

import argparse
from pathlib import Path

import flax.linen as nn
import numpy as np
import pandas as pd
import torch
from path_shares import first, sublayers
from scipy.stats import spearmanr

from skipjax import measures
from skipjax.checkpoints import open_checkpoint
from skipjax.diagnosis import diagnose_language_model
from skipjax.diagnosis.language import load_language_model, passages_of
from skipjax.layers import WRITERS
from skipjax.stats import mean_interval
from skipjax.sweep import Results

MODELS = ("distilbert/distilgpt2", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
PASSAGES, CONTEXT, RESAMPLES = 16, 64, 2000
PREDICTORS = ("R inputs", "R flow", "path share", "cosine", "update")


@np.errstate(invalid="ignore")
def cosine(a, b):
    """The mean over the positions at which neither is zero."""
    return float(np.nanmean((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)))


def over_chance(weights, pairing):
    """R between different layers, over its chance level."""
    ratio = np.asarray(measures.sampled_correlation_matrix(weights, pairing).value)
    ratio = ratio / measures.chance_matrix(weights, pairing)
    return np.where(np.eye(len(ratio), dtype=bool), np.nan, ratio)


def of_blocks(found, weights, readers, writers, shares, states):
    """A row for each block, which reads its state through one layer and writes through another."""
    inputs, flow = over_chance(weights, "inputs"), over_chance(weights, "flow")
    updates = [update / state.size for state in found.states for update in state.updates.values()]
    for place, cut in enumerate(cut for cut in found.cuts if cut.kind == "block"):
        later = flow[writers[place], readers[place + 1 :]]
        yield {
            "part": cut.name,
            "loss_rise": cut.loss_rise,
            "depth": place,
            # A layer that reads what others read should be the easier to spare, and one that later ones read less so.
            "R inputs": -np.nanmean(inputs[readers[place]]),
            "R flow": np.nanmean(later) if len(later) else 1.0,
            "path share": shares[place].sum(),
            "cosine": -cosine(states[place], states[place + 1]),
            "update": updates[place],
        }


def of_language_model(name, text):
    found = diagnose_language_model(name, text, passages=PASSAGES, context=CONTEXT, tolerance=0)
    model, tokenizer = load_language_model(name)
    pairs, states, added = list(sublayers(model)), [], []
    for norm, _ in pairs:
        norm.register_forward_pre_hook(lambda _, given: states.append(given[0].numpy().copy()))
    pairs[-1][1].register_forward_hook(lambda *call: added.append(first(call[-1]).numpy()))
    with torch.no_grad():
        model.base_model(torch.tensor(np.concatenate([x for x, _ in passages_of(text, tokenizer, PASSAGES, CONTEXT)])))
    weights = open_checkpoint(f"hf://{name}").tree
    writers = [place for place, layer in enumerate(measures.find_layers(weights).layers) if layer.role in WRITERS]
    readers = [0, *(place + 1 for place in writers[:-1])]
    shares = np.nan_to_num(measures.path_shares(weights).shares)
    return of_blocks(found, weights, readers, writers, shares, [*states, states[-1] + added[0]])


def states_of(results, run):
    """What each layer but the first reads, on the test examples."""
    data, read = results.data(run), []

    def note(call, arguments, options, context):
        read.extend(arguments[:1] if isinstance(context.module, nn.Dense) and context.method_name == "__call__" else ())
        return call(*arguments, **options)

    with nn.intercept_methods(note):
        results.model(run).apply(results.weights(run), data.scale(data.test.x[:1024]))
    return list(map(np.asarray, read[1:]))


def mlp_shares(weights):
    """The share of layer k in each later layer s, as `path_shares` defines it, with k from 0."""
    kernels = [layer.kernel(weights) for layer in measures.find_layers(weights).layers]
    strengths = np.triu([[np.square(a @ b).sum() for b in kernels[1:]] for a in kernels[:-1]])
    return strengths / strengths.sum(axis=0)


def of_residual_mlp(results, run):
    weights, states = results.weights(run), states_of(results, run)
    found, layers = results.diagnose(run, kinds=["block"], tolerance=0), list(range(1, len(states) + 1))
    return of_blocks(found, weights, layers, layers, mlp_shares(weights)[1:], states)


def of_dense_mlp(results, run):
    """A row for each skip k>m. Layer k - 1 writes state k, and layer m reads state m."""
    weights, states = results.weights(run), states_of(results, run)
    inputs, flow, shares = over_chance(weights, "inputs"), over_chance(weights, "flow"), mlp_shares(weights)
    for cut in results.diagnose(run, kinds=["skip"], tolerance=0).cuts:
        source, target = map(int, cut.name.split()[0].split(">"))
        yield {
            "part": cut.name.split()[0],
            "loss_rise": cut.loss_rise,
            "depth": target,
            "R inputs": inputs[source, target],
            "R flow": flow[source - 1, target],
            "path share": shares[source - 1, target - 1],
            "cosine": cosine(states[source - 1], states[target - 1]),
        }


def scores(parts):
    """Each predictor's Spearman correlation, and its lead over counting with a 95% interval.

    The interval is over seeds if there are several, and otherwise from resampling the blocks.
    """
    names = [name for name in PREDICTORS if parts[name].notna().any()]

    def rhos(rows):
        orders = {"down": -rows.depth, "up": rows.depth, "ends": abs(rows.depth - parts.depth.mean())}
        found = spearmanr(rows[["loss_rise", *names]].assign(**orders)).statistic[0, 1:]
        return np.array([found[len(names) :].max(), *found[: len(names)]])

    by_seed = np.array([rhos(rows) for _, rows in parts.groupby("seed")])
    if len(by_seed) > 1:
        ends = [(lead.low, lead.high) for lead in map(mean_interval, (by_seed - by_seed[:, :1]).T)]
    else:
        draws = np.array([rhos(parts.sample(frac=1, replace=True, random_state=seed)) for seed in range(RESAMPLES)])
        ends = np.nanpercentile(draws - draws[:, :1], [2.5, 97.5], axis=0).T
    for name, rho, (low, high) in zip(["counting", *names], by_seed.mean(axis=0), ends, strict=True):
        yield {"predictor": name, "spearman": rho, "lead_low": low, "lead_high": high}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("sweep", "text", "out"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    results, rows, files = Results(arguments.sweep), [], [arguments.out / "mlps.csv"]
    for run in results.table.rename(columns={"training.epochs": "epochs"}).itertuples():
        measured = {"residual": of_residual_mlp, "dense": of_dense_mlp}[run.topology](results, run.run)
        rows += [
            {"network": f"{run.topology} MLP, {run.merge}, {run.epochs} epochs", "seed": run.seed} | row
            for row in measured
        ]
    pd.DataFrame(rows).to_csv(files[0], index=False, float_format="%.4g")
    for name in MODELS:
        files.append(arguments.out / f"{name.partition('/')[2]}.csv")
        if not files[-1].exists():
            found = ({"network": files[-1].stem, "seed": 0} | row for row in of_language_model(name, arguments.text))
            pd.DataFrame(found).to_csv(files[-1], index=False, float_format="%.4g")
    by_network = pd.concat(map(pd.read_csv, files)).groupby("network", sort=False)
    table = pd.DataFrame({"network": network} | row for network, parts in by_network for row in scores(parts))
    table.to_csv(arguments.out / "spearman.csv", index=False, float_format="%.2f")


if __name__ == "__main__":
    main()
