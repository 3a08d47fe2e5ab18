"""The runtimes: for each, its limits, its emitter and its simulator."""
