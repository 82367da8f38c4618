"""Seeded workflows that judge the gate from outside, through its public names.

`draw` makes a `Case` from a seed, `build` compiles it, and `driver` plays its clients and its
operator while `faults` strike. All that happens goes into a `ledger`, which `oracle` judges.
`parity` compares a run without faults with stock LangGraph. `trial` does all this for one case.
benchmarks/generated_workflows.py runs many seeds, and replays and shrinks one.
"""
