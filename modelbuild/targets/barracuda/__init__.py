"""Unity Barracuda's `.nn` files."""
