"""The hybrid: it cuts X into parts, hands each to a member, and joins the results."""
