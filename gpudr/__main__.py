"""`python -m gpudr`: all three methods on scikit-learn's wine data, on the GPU if there is one."""

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import gpudr


def main() -> None:
    wine, backend = load_wine(), gpudr.available_backends()[-1]
    X, y, names = wine.data, wine.target, wine.feature_names
    print(f"gpudr {gpudr.__version__}, backend: {backend}")
    print(f"Wine data: {X.shape[0]} rows, {X.shape[1]} features, {len(wine.target_names)} classes")

    print("\nSBS with 3 nearest neighbors\n  features  accuracy  dropped")
    sbs = gpudr.SBS(KNeighborsClassifier(3), k_features=5, backend=backend).fit(X, y)
    previous = sbs.subsets_[0]
    for subset, score in zip(sbs.subsets_, sbs.scores_, strict=True):
        dropped = "".join(names[column] for column in previous if column not in subset)
        print(f"  {len(subset):8}  {score:8.3f}  {dropped}".rstrip())
        previous = subset
    print("  kept:", ", ".join(sbs.get_feature_names_out(names)))

    pca = gpudr.PCA(3, standardize=True, backend=backend).fit(X)
    ratios = ", ".join(f"{ratio:.1%}" for ratio in pca.explained_variance_ratio_)
    print(f"\nPCA, standardized\n  variance explained: {ratios}")

    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.3, random_state=0, stratify=y
    )
    lda = gpudr.LDA(backend=backend).fit(X_train, y_train)
    print(f"\nLDA\n  held-out accuracy: {lda.score(X_test, y_test):.3f}")


if __name__ == "__main__":
    main()
