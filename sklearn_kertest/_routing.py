"""Finding the test inside an estimator, and the metadata that are meant for it."""

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing

from ._base import BaseKernelTest, Metadata, metadata_names, rescore
from ._data.frames import Frame


def split_pipeline(
    estimator: BaseEstimator,
) -> tuple[Pipeline | None, BaseEstimator, str]:
    """The steps before the last, the last, and the prefix of its parameters."""
    if not isinstance(estimator, Pipeline):
        return None, estimator, ""
    name, last = estimator.steps[-1]
    return (estimator[:-1] if len(estimator) > 1 else None), last, f"{name}__"


def check_test(estimator: BaseEstimator) -> BaseKernelTest:
    test = split_pipeline(estimator)[1]
    if not isinstance(test, BaseKernelTest):
        raise ValueError(
            "estimator must be a KernelAssociationTest, HSICIndependence, MMDTwoSample "
            f"or KSDGoodnessOfFit, or a Pipeline that ends in one; got {estimator!r}."
        )
    return test


def route(owner: BaseEstimator, method: str, params: Metadata) -> Metadata:
    """The metadata for a meta-estimator's `estimator`; all, if routing is off."""
    params = {name: value for name, value in params.items() if value is not None}
    if not get_config()["enable_metadata_routing"]:
        return params
    return dict(process_routing(owner, method, **params)["estimator"][method])


def split_metadata(
    estimator: BaseEstimator, method: str, params: Metadata
) -> tuple[Metadata, Metadata]:
    """Part an estimator's metadata into those of its earlier steps and of its test.

    Without routing, the test's may come with or without the name of its step.
    """
    head, test, prefix = split_pipeline(estimator)
    if prefix and params and get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, method, **params)[prefix[:-2]][method]
        wanted = (
            () if head is None else get_routing_for_object(head).consumes("fit", params)
        )
        return {name: params[name] for name in wanted}, dict(routed)
    for_head, for_test, names = {}, {}, metadata_names(test)
    for name, value in params.items():
        if name.removeprefix(prefix) in names:
            for_test[name.removeprefix(prefix)] = value
        elif head is not None and name.split("__")[0] in head.named_steps:
            for_head[name] = value
        else:
            raise TypeError(
                f"{method} got an unexpected argument {name!r}; {type(test).__name__} "
                f"takes {', '.join(names)}."
            )
    return for_head, for_test


def score_test(
    estimator: BaseEstimator, X: Frame, y: Frame, params: Metadata
) -> tuple[float, float]:
    """The SNR and power of a fitted test, at the end of a pipeline or in a search."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    head, last, _ = split_pipeline(estimator)
    X = X if head is None else head.transform(X)
    if hasattr(last, "best_estimator_"):
        return score_test(last, X, y, params)
    metadata = split_metadata(estimator, "score", params)[1]
    return rescore(check_test(estimator), X, y, **metadata)
