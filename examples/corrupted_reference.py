"""Learn a set from positives and a reference of which four rows in five are corrupted."""

import matplotlib.pyplot as plt
import numpy as np

import truncstats as ts

rng = np.random.default_rng(0)
law = ts.families.Gaussian().distribution([0, 0], [[1, 0.4], [0.4, 1]])
truth = ts.sets.Halfspace([1, -1], -0.5) & ts.sets.Halfspace([0, 1], -1)
positives = law.truncate(truth).sample(2000, rng)
decoys = rng.choice([[8, 3], [-7, 6], [3, -8]], 2400) + rng.normal(size=(2400, 2))
reference = np.vstack([law.sample(800, rng), decoys, rng.uniform(-12, 12, (800, 2))])

candidates = ts.list_decode(reference, inlier_fraction=0.2)
learned = ts.learn_set(positives, candidates)

fresh = law.sample(100_000, rng)
print(f"{len(candidates)} candidates, with weights {candidates.weights.round(2)}")
print(f"Those that cover the positives: {learned.references_kept}")
print(f"Error under the true law: {np.mean(learned.contains(fresh) != truth.contains(fresh)):.4f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.6), layout="constrained")
left.scatter(*reference.T, s=3, color="grey")
circle = 2 * np.array([np.cos(angles := np.linspace(0, 2 * np.pi)), np.sin(angles)])
for k, candidate in enumerate(candidates):
    outline = candidate.mean[:, None] + np.linalg.cholesky(candidate.cov) @ circle
    left.plot(*outline, color="#0072b2" if k in learned.references_kept else "#e69f00")
left.set(title="The reference and the candidates (blue: kept)", xlim=(-13, 13), ylim=(-13, 13))

grid = np.stack(np.meshgrid(*[np.linspace(-4, 4, 400)] * 2), axis=-1)
inside = learned.contains(grid.reshape(-1, 2)).reshape(400, 400)
right.contourf(grid[..., 0], grid[..., 1], inside, [0.5, 1], colors="#0072b2", alpha=0.2)
right.scatter(*positives.T, s=3, color="grey")
right.set_title("The positives and the learned set")
figure.savefig("corrupted_reference.png", dpi=110)
