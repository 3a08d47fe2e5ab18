"""The steps of a build: plain functions from input files and options to output files."""
