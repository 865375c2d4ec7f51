from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_kertest import (
    FeatureSetScan,
    HSICIndependence,
    KernelAssociationTest,
    KernelDepth,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)

TESTS = [
    KernelAssociationTest(),
    HSICIndependence(),
    MMDTwoSample(),
    KSDGoodnessOfFit(),
]


@parametrize_with_checks(
    [*TESTS, *map(KernelSearchCV, TESTS), FeatureSetScan(), KernelDepth()]
)
def test_estimator_checks(estimator, check):
    check(estimator)
