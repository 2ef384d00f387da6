import os

# SciPy reads this when first imported; scikit-learn skips its array API checks without it.
os.environ["SCIPY_ARRAY_API"] = "1"
