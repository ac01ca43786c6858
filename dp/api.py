"""The names that `hushfed.dp` offers."""

from hushfed.dp.accounting import pld, rdp
from hushfed.dp.accounting.accountant import PrivacyAccountant
from hushfed.dp.accounting.black_box import AdvancedAccountant, BasicAccountant, ZCdpAccountant
from hushfed.dp.accounting.composition import FederatedCompositionMethod
from hushfed.dp.accounting.pld import PLDAccountant
from hushfed.dp.accounting.rdp import MomentsAccountant, RdpAccountant
from hushfed.dp.calibration import (
    BracketInterval,
    ExplicitBracketInterval,
    LowerEndpointAndGuess,
    calibrate_dp_mechanism,
)
from hushfed.dp.errors import (
    NoBracketIntervalFoundError,
    NonEmptyAccountantError,
    PrivacyBudgetExhausted,
    UnsupportedEventError,
)
from hushfed.dp.events import (
    ComposedDpEvent,
    DpEvent,
    GaussianDpEvent,
    LaplaceDpEvent,
    NonPrivateDpEvent,
    NoOpDpEvent,
    PoissonSampledDpEvent,
    SelfComposedDpEvent,
    ZCDpEvent,
)
from hushfed.dp.optimizer.batches import poisson_batches
from hushfed.dp.optimizer.config import DifferentialPrivacyConfig
from hushfed.dp.optimizer.plain import SGD, Adam
from hushfed.dp.optimizer.private import DifferentiallyPrivateOptimizer
from hushfed.dp.optimizer.statements import (
    AccountingSegment,
    ClippingStats,
    PrivacyBudget,
    PrivacyEvent,
    PrivacyValidation,
)

__all__ = [
    "SGD",
    "AccountingSegment",
    "Adam",
    "AdvancedAccountant",
    "BasicAccountant",
    "BracketInterval",
    "ClippingStats",
    "ComposedDpEvent",
    "DifferentialPrivacyConfig",
    "DifferentiallyPrivateOptimizer",
    "DpEvent",
    "ExplicitBracketInterval",
    "FederatedCompositionMethod",
    "GaussianDpEvent",
    "LaplaceDpEvent",
    "LowerEndpointAndGuess",
    "MomentsAccountant",
    "NoBracketIntervalFoundError",
    "NoOpDpEvent",
    "NonEmptyAccountantError",
    "NonPrivateDpEvent",
    "PLDAccountant",
    "PoissonSampledDpEvent",
    "PrivacyAccountant",
    "PrivacyBudget",
    "PrivacyBudgetExhausted",
    "PrivacyEvent",
    "PrivacyValidation",
    "RdpAccountant",
    "SelfComposedDpEvent",
    "UnsupportedEventError",
    "ZCDpEvent",
    "ZCdpAccountant",
    "calibrate_dp_mechanism",
    "pld",
    "poisson_batches",
    "rdp",
]
