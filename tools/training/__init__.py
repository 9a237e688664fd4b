"""The training data of the error model, which tools/train.py uses."""
