"""Recipes, overrides and the typed settings that every learner has."""
