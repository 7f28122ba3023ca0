"""The linear models: utilities xᵀWy + βᵀz."""
