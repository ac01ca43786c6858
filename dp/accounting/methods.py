"""The accounting methods, by the names that studies and configs use."""

from collections.abc import Callable

from hushfed.dp.accounting.accountant import PrivacyAccountant
from hushfed.dp.accounting.black_box import AdvancedAccountant, BasicAccountant, ZCdpAccountant
from hushfed.dp.accounting.method_names import Method
from hushfed.dp.accounting.pld import PLDAccountant
from hushfed.dp.accounting.rdp import MomentsAccountant, RdpAccountant

ACCOUNTANTS: dict[Method, Callable[[], PrivacyAccountant]] = {
    "pld": PLDAccountant,
    "rdp": RdpAccountant,
    "moments": MomentsAccountant,
    "zcdp": ZCdpAccountant,
    "advanced": AdvancedAccountant,
    "basic": BasicAccountant,
}
