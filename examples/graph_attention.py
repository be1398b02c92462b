"""Train a graph-attention layer to name each node's community, from very noisy features.

A node's own features say little. Its neighbours' say more, if it learns which of them to trust.
"""

import numpy as np

import lamina
import lamina.numpy as jnp
from lamina import nn, random, sparse

NODES, DEGREE, COMMUNITIES, FEATURES, WIDTH = 4000, 24, 4, 16, 8
LABELLED = NODES // 2

Weights = dict[str, lamina.Array]


def make_data() -> tuple[sparse.CSR, lamina.Array, lamina.Array]:
    """Most edges stay inside a community. A third of the nodes are flagged, and mislead."""
    generator = np.random.default_rng(0)
    labels = np.arange(NODES) % COMMUNITIES
    sources = np.repeat(np.arange(NODES), DEGREE)
    targets = generator.integers(0, NODES, len(sources))
    inside = targets - labels[targets] + labels[sources]
    targets = np.where(generator.random(len(sources)) < 0.7, inside, targets)
    edges = sparse.COO((np.ones(len(sources), np.float32), (sources, targets)), (NODES, NODES))

    misleads = generator.random(NODES) < 1 / 3
    features = generator.normal(size=(NODES, FEATURES))
    shown = np.where(misleads, generator.integers(0, COMMUNITIES, NODES), labels)
    features[np.arange(NODES), shown] += np.where(misleads, 6, 1.5)
    features[:, -2:] = np.stack([misleads, np.ones(NODES)], 1)
    graph = edges.sum_duplicates().map(jnp.ones_like).tocsr()
    return graph, jnp.asarray(features, jnp.float32), jnp.asarray(labels)


def attend(weights: Weights, graph: sparse.CSR, features: lamina.Array) -> lamina.Array:
    queries, keys, values = (features @ weights[name] for name in ("query", "key", "value"))
    scores = sparse.sddmm(graph, queries, keys.T) / WIDTH**0.5
    return sparse.softmax(scores) @ values


@lamina.jit
def train(
    weights: Weights, graph: sparse.CSR, features: lamina.Array, labels: lamina.Array
) -> tuple[Weights, lamina.Array]:
    def loss(weights: Weights) -> lamina.Array:
        beliefs = nn.log_softmax(attend(weights, graph, features)[:LABELLED])
        return -beliefs[jnp.arange(LABELLED), labels[:LABELLED]].mean()

    value, slopes = lamina.value_and_grad(loss)(weights)
    return lamina.tree.map(lambda weight, slope: weight - 0.5 * slope, weights, slopes), value


def main() -> float:
    graph, features, labels = make_data()
    widths = {"query": WIDTH, "key": WIDTH, "value": COMMUNITIES}
    weights = {
        name: 0.1 * random.normal(random.key(seed), (FEATURES, width), jnp.float32)
        for seed, (name, width) in enumerate(widths.items())
    }
    for step in range(301):
        weights, loss = train(weights, graph, features, labels)
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.3f}")
    guesses = attend(weights, graph, features).argmax(1)
    accuracy = float((guesses == labels)[LABELLED:].mean())
    print(f"accuracy on the unlabelled nodes: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
