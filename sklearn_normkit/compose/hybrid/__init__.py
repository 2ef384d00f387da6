"""The hybrid: it cuts X into parts, hands each to a member, and joins the results.

``_hybrid`` holds the estimator, and ``_plan`` its fitted state: a list of ``_groups``,
each of which pairs a part of X with a member. The other modules make a plan or use one.
"""
