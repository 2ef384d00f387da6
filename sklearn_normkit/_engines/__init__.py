"""The loops over data, which summarize a batch or map it, in every array library.

``summaries``, ``quantiles`` and ``transforms`` are the ways in. They let ``choice``
pick one of the engines, each of which is a folder that follows ``protocol``.
"""
