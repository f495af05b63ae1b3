# podring train --job examples/fashion_mnist/job.yaml --output runs/fashion
# `podring data fetch fashion-mnist --output datasets/fashion-mnist` gets the data; or pass --data.
data: ../../datasets/fashion-mnist
model: model.py
num-executors: 2

epochs: 20
batch-size: 128
optimizer: sgd
lr: 0.1
nesterov: true
weight-decay: 0.0005
schedule: one-cycle
label-smoothing: 0.1

normalize: standard
crop: 1
flip: true

validation-split: 0.05
