"""Solvers. They know a utility model, a likelihood and a penalty, and no estimator."""
