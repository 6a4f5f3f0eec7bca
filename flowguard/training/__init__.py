"""Recipes, and the one trainer that turns them into models."""
