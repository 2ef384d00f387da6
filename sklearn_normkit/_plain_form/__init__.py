"""A fitted model as a tree of plain steps, for the exports and the plots.

``walker.to_steps`` is the only code that takes estimators apart. What reads its result
needs to know the few kinds of step in ``steps``, and no estimator.
"""
