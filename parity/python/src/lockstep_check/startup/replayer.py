"""Stands in for the script of a capture: it imports the framework that the argument names, and replays."""

import importlib
import sys

importlib.import_module(sys.argv[1])
importlib.import_module("lockstep_check.launch").session.only_replay(sys.argv[1])
