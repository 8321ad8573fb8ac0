"""The integrated Laplace approximation, which measures its own error."""
