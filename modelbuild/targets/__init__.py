"""The runtimes: for each, its legalization rules, its emitter and its simulator."""
