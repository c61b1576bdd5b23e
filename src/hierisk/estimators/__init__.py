"""scikit-learn estimators: from features to a posterior, and on to a decision."""
