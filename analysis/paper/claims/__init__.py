"""The paper's claims by topic, each with the rule that decides whether a run has reproduced it.

A claim's rule is committed before its experiment is first run, and is not bent afterwards. It
compares summaries, and changes no verdict.
"""
