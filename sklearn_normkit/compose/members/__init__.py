"""One transformer on one part of the data, in either composer."""
