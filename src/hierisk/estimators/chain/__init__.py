"""The parts of `ChainRuleClassifier`: its local questions, their models, and their features."""
