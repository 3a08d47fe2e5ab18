"""Runs a NetDef as MACE does on arm64, and refuses what MACE would abort on or compute wrongly."""
