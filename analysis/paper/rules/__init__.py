"""The paper's claims by topic, each with the rule that decides whether a run has reproduced it.

A rule is committed before its experiment is first run, and is not bent afterwards. Rules compare
summaries, and change no verdict.
"""
