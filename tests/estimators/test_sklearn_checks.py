from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import hierisk as hr

COUNTS_ROWS = "folds, leaf sizes and random draws go by rows, so weight 2 is not a repeated row"
EXEMPTIONS = {
    hr.HierarchicalClassifier: {
        "check_sample_weight_equivalence_on_dense_data": COUNTS_ROWS,
        "check_sample_weight_equivalence_on_sparse_data": COUNTS_ROWS,
        "check_methods_sample_order_invariance": (
            "float32 matrix products round by row position: about 5e-9, where the check allows 1e-9"
        ),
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
