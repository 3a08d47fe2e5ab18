"""MACE's NetDef: the file format, the emitter and the simulator."""
