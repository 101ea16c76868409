"""What merchant category codes (ISO 18245) mean here. Each list is a default of a setting."""

from collections.abc import Iterable, Mapping


def expand(ranges: Iterable[str]) -> list[str]:
    """Four-character codes from single codes and ranges such as 3000-3350."""
    codes = []
    for entry in ranges:
        first, _, last = entry.partition("-")
        codes += [f"{code:04}" for code in range(int(first), int(last or first) + 1)]
    return codes


# Later entries win, so broad ranges come first.
CATEGORIES = {
    "other": "0000-9999",
    "contractors": "0700-2999",
    "wholesale": "0743 0744 5000-5199 5715",
    "retail": "5262 5300-5399 5900-5999",
    "home": "5200-5261 5263-5299 5712-5714 5716-5719 5722 5950 5996-5998 7623 7629 7641",
    "groceries": "5400-5499 5921",
    "vehicles": "5271 5500-5599 7531-7549",
    "fuel": "5172 5541 5542 5552 5983",
    "clothing": "5600-5699 5931 5944 5948 5949",
    "electronics": "5045 5732 5734 5946 7622",
    "restaurants": "5811-5814",
    "books_and_media": "5192 5733 5735 5815-5818 5942 5994",
    "office": "5021 5044 5111 5943 5978",
    "sports": "5655 5723 5940 5941 7941 7992 7997",
    "hobbies_and_gifts": "0742 5945 5947 5970-5973 5992 5995",
    "direct_marketing": "5960-5969",
    "transport": "4000-4399 4784-4789 7511 7523 7524",
    "travel": "3000-3999 4411-4723 7011-7033 7512-7519",
    "utilities": "4800-4999",
    "financial": "4829 6000-6999",
    "personal_services": "7200-7299 7631",
    "beauty": "5977 7230 7297 7298",
    "business_services": "2741 2791 7300-7399 7692 7699 8111 8700-8999",
    "entertainment": "7800-7933 7991 7993-7996 7998 7999",
    "health": "4119 5047 5122 5912 5975 5976 8000-8099",
    "education": "8200-8299 8351",
    "organisations": "8398 8600-8699",
    "government": "9000-9499",
}

SENSITIVE = [
    *("4119", "5047", "5122", "5912", "5975", "5976", "7277", "7280", "8000-8099"),  # health
    *("5973", "8398", "8641", "8651", "8661", "8699"),  # belief, politics, unions and memberships
    *("8111", "9211", "9222", "9223", "9311", "9399", "9702"),  # law, courts, fines and tax
    *("7800-7802", "7995", "9406", "9754"),  # gambling
    *("4829", "6010-6012", "6050", "6051", "6529-6540"),  # cash and money transfers
    *("5933", "7321", "7322"),  # pawn shops, credit reports and debt collection
    *("5967", "7272", "7273", "7297"),  # adult content, escorts, dating and massage parlours
    "5723",  # guns
    "7261",  # funerals
]

# The performance paper names government, parking and lodging, "and other similar categories".
NON_DISCRETIONARY = [
    *("3501-3999", "7011"),  # lodging
    *("4784", "7523"),  # tolls and parking
    "4900",  # utilities
    *("6010-6012", "6300"),  # cash and insurance
    "9000-9499",  # government
]


def categories(own: Mapping[str, Iterable[str]]) -> list[str]:
    """The category of each code from 0 to 9999. The user's own groups win over the default ones."""
    groups = [*((name, ranges.split()) for name, ranges in CATEGORIES.items()), *own.items()]
    return list({code: name for name, ranges in groups for code in expand(ranges)}.values())
