"""Lets this checkout build with its own copy of modelbuild, whether or not one is installed."""

import sys

import SCons.Script

sys.path.insert(0, SCons.Script.Dir("#").abspath)

import modelbuild

# A tool module in site_tools would be imported under the package's own name, and hide it.
sys.modules["SCons.Tool.modelbuild"] = modelbuild
