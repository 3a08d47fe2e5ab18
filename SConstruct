# Builds the examples in models/ into build/.

env = Environment(tools=["default", "modelbuild"])
SConscript("models/SConscript", variant_dir="build", duplicate=False, exports="env")
