"""Wang's four studies in PyTorch, with the replicates as a batch, as an expert would write them.

They use the exact sampler in B's own basis, and share the metrics and the draws across the grid.
Each returns (outputs, grid values, replicates), with the outputs in the order of their names.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

DIM, RANK, VIEWS = 100, 10, 10

View = Callable[[Tensor], Tensor]


def _lengths(lam: float) -> Tensor:
    return lam * (torch.arange(RANK, 0, -1) / RANK).sqrt()


def _spread(start: int, stop: int) -> Tensor:
    places = torch.arange(RANK)
    return ((places >= start) & (places < stop)) / math.sqrt(stop - start)


def _top_eigenpairs(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """By twelve turns of subspace iteration, which needs only products and small factors."""
    squares, rows = matrices @ matrices, torch.eye(RANK, DIM)
    for _ in range(12):
        rows = rows @ squares
        root = torch.linalg.cholesky_ex(rows @ rows.mT)[0]
        rows = torch.linalg.solve_triangular(root, rows, upper=False)
    values, rotation = torch.linalg.eigh(rows @ matrices @ rows.mT)
    return values, rows.mT @ rotation


def _fit(count: int, b: Tensor, m: int) -> list[View]:
    """The maps of D* and D**, from two Bartlett triangles."""
    normals = torch.randn(count, DIM, DIM)
    df = torch.tensor([[m - 1.0], [m * (VIEWS - 1.0)]]) - torch.arange(DIM)
    chi = torch.distributions.Chi2(df, validate_args=False).sample((count,)).sqrt().diag_embed()
    scale = ((torch.cat([b**2, torch.zeros(DIM - RANK)]) + 1 / VIEWS) / (m - 1)).sqrt()
    between, within = (normals.triu(1) + chi[:, 0]) * scale, normals.mT.triu(1) + chi[:, 1]
    r_hat = between.mT @ between - within.mT @ within / (m * VIEWS * (VIEWS - 1))
    values, vectors = _top_eigenpairs(r_hat)
    weighted = vectors * values.clamp(min=0).sqrt()[:, None]
    return [lambda x: x @ weighted, lambda x: x @ vectors]


def _views(count: int, b: Tensor) -> list[View]:
    small, large = _fit(count, b, 1000), _fit(count, b, 5000)
    known: list[View] = [lambda x: x[..., :RANK] * b, lambda x: x[..., :RANK]]
    return [small[0], large[0], known[0], lambda x: x, small[1], large[1], known[1]]


def _labelled(count: int, size: int, b: Tensor, direction: Tensor) -> tuple[Callable, Tensor]:
    """The points as a function of r, and their labels."""
    y = torch.rand(count, size) < 0.5
    latent, noise = torch.randn(count, size, RANK), torch.randn(count, size, DIM)
    along = latent @ direction

    def points(r: float) -> Tensor:
        step = r * (2.0 * y - 1) + (math.sqrt(1 - r**2) - 1) * along
        signal = (latent + step[..., None] * direction) * b
        return torch.cat([noise[..., :RANK] + signal, noise[..., RANK:]], dim=-1)

    return points, y


def identification(count: int, grid: Sequence[float]) -> Tensor:
    """Table 3 at K = 10."""
    b, noise = _lengths(4.0), 2**0.5 * torch.randn(count, 500, DIM)
    step = torch.cat([b * _spread(5, 10), torch.zeros(DIM - RANK)])
    differences = torch.cat([noise[:, 1:], noise[:, :1] + torch.tensor(grid)[:, None] * step], 1)
    squares = torch.stack([view(differences).square().sum(-1) for view in _views(count, b)])
    return (squares[..., 499:] > squares[..., :499].kthvalue(475, keepdim=True)[0]).mT.float()


def two_sample(count: int, grid: Sequence[float]) -> Tensor:
    """Figure 2 against r. The first of the 200 labellings is the observed one."""
    b = _lengths(1.0)
    views, (points, y) = _views(count, b), _labelled(count, 500, b, _spread(4, 10))
    shuffled = y[:, None].expand(-1, 199, -1).gather(2, torch.rand(count, 199, 500).argsort(2))
    members = torch.cat([y[:, None], shuffled], 1).float()
    s1 = y.sum(1, keepdim=True).float()
    s0 = 500 - s1

    def rejects(z: Tensor) -> Tensor:
        z = z - z.mean(1, keepdim=True)
        norms = z.square().sum(2, keepdim=True)
        sums, own = (members @ z).square().sum(2), (members @ norms)[..., 0]
        energy = (sums - own) / (s1 * (s1 - 1)) + (sums + own - norms.sum(1)) / (s0 * (s0 - 1))
        energy += 2 * sums / (s1 * s0)
        return ((energy >= energy[:, :1]).sum(1) <= 10).float()

    return torch.stack([torch.stack([rejects(f(x)) for f in views]) for x in map(points, grid)], 1)


def _two_means(z: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    """Lloyd's labels from (count, starts, 2, d) centroids, and the scatter between clusters."""
    total, labels = z.sum(1, keepdim=True), torch.full((1,), -1.0)
    first, second = centroids.unbind(2)
    for _ in range(101):
        level = (second.square() - first.square()).sum(2, keepdim=True) / 2
        previous, labels = labels, ((second - first) @ z.mT > level).float()
        sums, sizes = labels @ z, labels.sum(2, keepdim=True)
        first, second = (total - sums) / (500 - sizes).clamp(min=1), sums / sizes.clamp(min=1)
        if (previous == labels).all():
            break
    return labels, (first.square() * (500 - sizes) + second.square() * sizes).sum(2)


def clustering(count: int, grid: Sequence[float]) -> Tensor:
    """Table 4. The start at the class means runs beside the ten random ones."""
    b, direction, each = _lengths(2.0), _spread(0, 4), torch.arange(count)
    views, (points, y) = _views(count, b), _labelled(count, 500, b, direction)
    first = torch.randint(500, (count, 10))
    picks = torch.stack([first, (first + torch.randint(1, 500, (count, 10))) % 500], 2)
    mean = torch.cat([b * direction, torch.zeros(DIM - RANK)])
    means = torch.stack([-mean, mean]).expand(count, -1, -1)

    def errors(z: Tensor, perfect: Tensor) -> Tensor:
        starts = torch.cat([perfect[:, None], z[each[:, None, None], picks]], 1)
        labels, between = _two_means(z, starts)
        chosen = torch.stack([labels[:, 0], labels[each, 1 + between[:, 1:].argmax(1)]])
        wrong = (chosen != y).float().mean(2)
        return torch.minimum(wrong, 1 - wrong)

    def at(r: float) -> Tensor:
        x = points(r)
        return torch.stack([errors(f(x), f(r * means)) for f in views], 1).flatten(0, 1)

    return torch.stack([at(r) for r in grid], 1)


def classification(count: int, grid: Sequence[float]) -> Tensor:
    """Figure 3 against r, with 2000 rows and 500 queries."""
    b = _lengths(2.0)
    views, (points, y) = _views(count, b), _labelled(count, 2500, b, _spread(5, 10))
    voters = y[:, None, :2000].expand(-1, 500, -1)

    def errors(z: Tensor, neighbours: list[int]) -> list[Tensor]:
        rows, queries = z[:, :2000], z[:, 2000:]
        scores = torch.baddbmm(rows.square().sum(2)[:, None], queries, rows.mT, beta=-0.5)
        votes = voters.gather(2, scores.topk(36, sorted=len(neighbours) > 1)[1])
        return [
            ((2 * votes[..., :k].sum(2) > k) != y[:, 2000:]).float().mean(1) for k in neighbours
        ]

    def at(x: Tensor) -> Tensor:
        found = (errors(f(x), [4, 36] if i == 3 else [36]) for i, f in enumerate(views))
        return torch.stack([error for part in found for error in part])

    return torch.stack([at(points(r)) for r in grid], 1)
