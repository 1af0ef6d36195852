"""The weight-only measures in straightforward PyTorch: one matrix product for each pair of layers, and a full SVD."""

import torch


def _directions(weight):
    """Unit incoming vectors as (channels, units, taps), or (1, units, fan-in) for a single tap."""
    vectors = weight.reshape(len(weight), weight.shape[1], -1)
    vectors = vectors.permute(2, 0, 1) if vectors.shape[2] == 1 else vectors.permute(1, 0, 2)
    # Some filters are so small that their squares vanish in float32.
    vectors = vectors.double()
    return (vectors / vectors.norm(dim=-1, keepdim=True).clamp_min(1e-300)).to(weight.dtype).contiguous()


def correlation_matrix(weights):
    vectors = [_directions(weight) for weight in weights]
    R = torch.zeros(len(weights), len(weights), dtype=torch.float64)
    for row, a in enumerate(vectors):
        for column, b in enumerate(vectors[row:], row):
            if a.shape[::2] != b.shape[::2]:
                continue
            cosines = (a @ b.transpose(1, 2)).abs_()
            if row == column:
                pairs = len(a) * a.shape[1] * (a.shape[1] - 1)
                R[row, row] = (cosines.sum() - cosines.diagonal(dim1=1, dim2=2).sum()) / pairs
            else:
                R[row, column] = R[column, row] = cosines.mean()
    return R


def _log_det(R, n, d):
    order = torch.argsort(-d, stable=True)
    R, n, d = R[order][:, order], n[order], d[order]
    pivots = torch.linalg.cholesky(torch.diag(1 - R.diag()) + R * torch.outer(n, n).sqrt()).diag() ** 2
    return (d * ((n - 1) * torch.log1p(-R.diag()) + pivots.log())).sum()


@torch.no_grad()
def evaluate(final, layers, init=None):
    """`final` and `init` map every trainable tensor's name to it; `layers` names those stored as (out, in, ...)."""
    weights = [final[name] for name in layers]
    R = correlation_matrix(weights)
    rho, depth = R.diag(), len(weights)
    n, c, d = torch.tensor([(len(w), w.shape[1], w[0].numel()) for w in weights], dtype=torch.float64).T
    M = torch.diag(1 - rho) + R * torch.outer(n, n).sqrt()
    low = torch.linalg.eigvalsh(M / torch.outer(M.diag(), M.diag()).sqrt())[0]
    shrinkage = 1.0 if low >= 0.001 else 0.999 / (1 - low)
    gwc_term = -_log_det(rho.diag() + shrinkage * (R - rho.diag()), n, d) / depth
    values = {
        "log_pfn": sum(w.norm().log() for w in weights),
        "log_psn": sum(torch.linalg.matrix_norm(w.flatten(1), 2).log() for w in weights),
        "parameters": sum(tensor.numel() for tensor in final.values()),
        "wc": rho.mean(),
        "wc_term": -(c * ((n - 1) * torch.log1p(-rho) + torch.log1p((n - 1) * rho))).mean(),
        "gwc_term": gwc_term,
        "cross_term": gwc_term + _log_det(rho.diag(), n, d) / depth,
        "shrinkage": shrinkage,
    }
    if init is not None:
        moves = (torch.linalg.matrix_norm((final[name] - init[name]).flatten(1), 2) for name in layers)
        pb = sum((final[name] - init[name]).square().sum() for name in final) / 2
        values |= {
            "sosp": values["parameters"] * sum(moves),
            "pb": pb,
            "pbc": pb + values["wc_term"],
            "pbgc": pb + gwc_term,
            "pbc_total": pb + depth * values["wc_term"],
            "pbgc_total": pb + depth * gwc_term,
        }
    return {name: float(value) for name, value in values.items()}
