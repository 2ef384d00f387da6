"""The regressor that trains on scaled data and answers in original units."""
