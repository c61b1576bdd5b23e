from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import hierisk as hr

RANDOM_ROWS = (
    "the forest draws rows at random, so a weight of 2 and a repeated row differ by chance"
)
EXEMPTIONS = {
    hr.HierarchicalClassifier: {
        "check_sample_weight_equivalence_on_dense_data": RANDOM_ROWS,
        "check_sample_weight_equivalence_on_sparse_data": RANDOM_ROWS,
    },
}


@parametrize_with_checks(
    [
        hr.HierarchicalClassifier(),
        hr.DecodedClassifier(LogisticRegression(max_iter=1000)),
        hr.ChainRuleClassifier(),
    ],
    expected_failed_checks=lambda estimator: EXEMPTIONS.get(type(estimator), {}),
)
def test_check(estimator, check):
    check(estimator)
