version: 1
features: minimal
k: 8
ignore_classes: [7, 65]
device: cpu
