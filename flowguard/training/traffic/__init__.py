"""The general model: training and evaluation on labelled recordings, and tuning to one network."""
