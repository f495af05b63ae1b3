"""Learns which items a user likes from a DataLoader, as a BigDL-Orca script does."""

import argparse

import pandas as pd
import torch
from ncf import Recommender, optimizer_creator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from podring.orca import init_orca_context, stop_orca_context
from podring.orca.learn.metrics import Accuracy, Precision, Recall
from podring.orca.learn.pytorch import Estimator

LIKED = 4  # The least rating that counts as liking an item.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ratings", required=True, help="a CSV file of user, item and rating")
    parser.add_argument("--cluster_mode", default="local")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    ratings = pd.read_csv(args.ratings)
    user, item = (torch.tensor(ratings[name].factorize()[0]) for name in ("user", "item"))
    liked = torch.tensor(ratings["rating"].to_numpy() >= LIKED).float()
    torch.manual_seed(0)
    train, test = random_split(TensorDataset(user, item, liked), [0.8, 0.2])

    init_orca_context(args.cluster_mode)
    estimator = Estimator.from_torch(
        model=Recommender(int(user.max()) + 1, int(item.max()) + 1),
        optimizer=optimizer_creator,
        loss=nn.BCEWithLogitsLoss(),
        metrics=[Accuracy(), Precision(), Recall()],
        config={"lr": 0.01},
    )
    for figures in estimator.fit(DataLoader(train, 256, shuffle=True), epochs=args.epochs):
        print(f"Trained: {figures}")
    print(f"Evaluated: {estimator.evaluate(DataLoader(test, 256))}")
    stop_orca_context()


if __name__ == "__main__":
    main()
