"""Fitting, calibrating and evaluating models."""
