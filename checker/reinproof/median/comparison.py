"""Whether a radius has really fallen, or another sample has merely moved it."""

from scipy.special import betainccinv, betaincinv, ndtri

from reinproof.median.ranks import radius_of_one_standard_deviation
from reinproof_spec.language.spec import Smoothing, Spec
from reinproof_verify.claim import Evidence


def sampling_spread(spec: Spec, smoothing: Smoothing, evidence: Evidence, confidence: float) -> float:
    """How far apart two samples may put the radius of one policy, at the evidence's radius.

    The tail beyond the j-th greatest of n samples has a Beta(j, n - j + 1) share of the draws, whatever their
    distribution, and the radius moves with the normal quantile of that share.
    """
    if not len(ranks := evidence["reason.rank"]):
        return 0.0
    rank = int(ranks.max())  # that of the least radius
    shape = rank, smoothing.samples - rank + 1
    least, most = betaincinv(*shape, 1 - confidence), betainccinv(*shape, 1 - confidence)
    return radius_of_one_standard_deviation(spec) * float(ndtri(most) - ndtri(least))
