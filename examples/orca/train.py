"""Trains LeNet on Fashion-MNIST as a BigDL-Orca script does. Only its imports name podring."""

import argparse
from pathlib import Path
from typing import Any

import torch
from model import model_creator, optimizer_creator
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from podring.orca import init_orca_context, stop_orca_context
from podring.orca.learn.metrics import Accuracy
from podring.orca.learn.pytorch import Estimator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--cluster_mode",
    default="spark-submit",
    choices=["local", "k8s-client", "k8s-cluster", "spark-submit"],
)
parser.add_argument("--data_dir", required=True, help="holds torchvision's FashionMNIST/raw")
parser.add_argument("--download", action="store_true", help="let torchvision fill --data_dir")
parser.add_argument("--model_path", default="lenet.pt", help="where to save the trained model")
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--lr", type=float, default=0.001)
args = parser.parse_args()


def fashion_mnist(*, train: bool) -> Any:
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.5,), (0.5,))])
    return datasets.FashionMNIST(args.data_dir, train, transform, download=args.download)


def train_data_creator(config: dict[str, Any], batch_size: int) -> DataLoader[Any]:
    return DataLoader(fashion_mnist(train=True), batch_size=batch_size, shuffle=True)


def test_data_creator(config: dict[str, Any], batch_size: int) -> DataLoader[Any]:
    return DataLoader(fashion_mnist(train=False), batch_size=batch_size)


def main() -> None:
    if args.cluster_mode == "spark-submit":
        init_orca_context(cluster_mode="spark-submit")
    else:
        # On Kubernetes the RUNTIME_ variables give the master, the image, the account and a claim.
        model_file = str(Path(__file__).with_name("model.py"))
        init_orca_context(args.cluster_mode, num_nodes=2, cores=1, extra_python_lib=model_file)

    torch.manual_seed(0)
    estimator = Estimator.from_torch(
        model=model_creator,
        optimizer=optimizer_creator,
        loss=torch.nn.CrossEntropyLoss(),
        metrics=[Accuracy()],
        config={"lr": args.lr},
        backend="spark",
    )
    for figures in estimator.fit(data=train_data_creator, epochs=args.epochs, batch_size=32):
        print(f"Trained: {figures}")
    print(f"Evaluated: {estimator.evaluate(data=test_data_creator, batch_size=32)}")
    print(f"Saved: {estimator.save(args.model_path)}")
    stop_orca_context()


if __name__ == "__main__":
    main()
