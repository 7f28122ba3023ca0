"""Learn which handwritten digits look alike, and compare the result with the cosine.

python examples/digit_similarity.py
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

from dyad import Rankings, SiDRa
from dyad.metrics import mean_average_precision, precision


def main() -> None:
    """Let each test image retrieve the training images of its digit."""
    pixels, digits = load_digits(return_X_y=True)
    known, queries, known_digits, query_digits = train_test_split(pixels, digits, random_state=0)
    # Centred rows of unit length make the identity, where SiDRa starts, the cosine.
    centre = known.mean(axis=0)
    known, queries = normalize(known - centre), normalize(queries - centre)
    model = SiDRa(random_state=0).fit(known, known_digits)

    truth = Rankings.from_scores(query_digits[:, None] == known_digits)
    print(f"{'':8}{'mean average precision':>24}{'precision@50':>14}")
    for name, scores in ("cosine", queries @ known.T), ("SiDRa", model.similarity(queries, known)):
        average = mean_average_precision(truth, utilities=scores)
        print(f"{name:8}{average:>24.3f}{precision(truth, utilities=scores, k=50):>14.3f}")
    nearest, _ = model.top_k(queries[:1], 8, items=known)
    print(f"\nThe best matches of a {query_digits[0]}:", *known_digits[nearest[0]])


if __name__ == "__main__":
    main()
