"""The program behind scripts/bench.

options -> toolbox (builds) -> plan (commands) -> runner -> results -> report and plot
"""
