"""The code behind ``initialize_module`` and the plot of a module. It imports torch."""
