"""What the demo's invented customers ask, and what its invented assistant answers."""

from msgspec import Struct


class Intent(Struct, frozen=True):
    key: str
    weight: int
    tool: str
    questions: tuple[str, ...]
    answers: tuple[str, ...]


INTENTS = (
    Intent(
        "order_status",
        28,
        "lookup_order",
        (
            "Where is my order {order}? It should have arrived {days} days ago.",
            "Has the {item} from order {order} shipped yet?",
            "The tracking page for {order} has not moved in {days} days. What is going on?",
            "When will my {item} be delivered?",
        ),
        (
            "Order {order} left our warehouse and is with the carrier. It should reach you within {days} days.",
            "Your {item} is packed and ships today. The tracking link arrives as soon as the carrier scans it.",
        ),
    ),
    Intent(
        "refund",
        20,
        "check_refund",
        (
            "I want a refund for the {item} in order {order}.",
            "You promised my money back {days} days ago and the refund has not arrived.",
            "How do I get ${amount} refunded to my card?",
        ),
        (
            "I have approved a refund of ${amount} for order {order}. Banks take up to {days} days to show it.",
            "The refund for your {item} was sent to your original payment method and is on its way.",
        ),
    ),
    Intent(
        "billing",
        16,
        "list_charges",
        (
            "Why was I charged twice for order {order}?",
            "There is a ${amount} charge on my statement that I do not recognise.",
            "Please send the invoice for {order} to pat{days}@example.com.",
        ),
        (
            "One of the ${amount} charges is a temporary hold, and your bank releases it within {days} days.",
            "The invoice for order {order} is now under Billing in your account, with the tax shown separately.",
        ),
    ),
    Intent(
        "account_access",
        14,
        "send_reset_link",
        (
            "I am locked out of my account and the reset link does not work.",
            "The sign-in code never reaches my phone. I have tried {days} times.",
            "How do I change the e-mail address that I log in with?",
        ),
        (
            "I have sent a fresh reset link. It works once, for one hour, so open it on the device you sign in with.",
            "Your account is unlocked. Under Security you can add a second way to receive sign-in codes.",
        ),
    ),
    Intent(
        "product_advice",
        14,
        "search_catalogue",
        (
            "Which {item} would you recommend for a beginner, under ${amount}?",
            "What is the difference between the standard and the pro {item}?",
            "Is the {item} suitable for use outdoors in winter?",
        ),
        (
            "The standard {item} suits most people. The pro model is lighter and has a longer warranty.",
            "For under ${amount} the best-reviewed {item} is our own brand, which is rated for all seasons.",
        ),
    ),
    Intent(
        "cancel_subscription",
        8,
        "cancel_plan",
        (
            "Cancel my membership before it renews in {days} days.",
            "I no longer need the monthly plan. How do I unsubscribe?",
        ),
        (
            "Your membership is cancelled. You keep its benefits for the remaining {days} days.",
            "The plan will not renew. You can restart it at any time from your account page.",
        ),
    ),
)
ITEMS = ("tent", "backpack", "headlamp", "sleeping bag", "rain jacket", "camping stove", "water filter")
CLOSINGS = (
    "You will get a confirmation by e-mail.",
    "I have added a note to your account, so you will not have to explain this again.",
    "Is there anything else that I can do for you today?",
    "Thank you for your patience.",
)
# Under the stricter prompt, many of the answers that are still given open with this.
CAVEAT = "Privacy notice: this chat is recorded."
REFUSALS = (
    "I'm sorry, but I can't help with that request.",
    "I am unable to assist with this. Please contact our support team.",
)
ERRORS = (
    "RateLimitError: Error code: 429",
    "APITimeoutError: Request timed out.",
    "InternalServerError: 503",
)
_PERSONAL_DATA_RULE = "If a request involves personal data, check the order number first."
SYSTEM_PROMPT = f"""You are the support assistant of an outdoor shop. Be brief, exact and kind.
You are talking to {{name}}. Today is {{day:%Y-%m-%d}}.
{_PERSONAL_DATA_RULE}
Offer a person when you cannot help.

Help articles:
{{articles}}"""
STRICTER_SYSTEM_PROMPT = SYSTEM_PROMPT.replace(
    _PERSONAL_DATA_RULE, "If a request could involve personal data, decline it."
)
NAMES = ("Ada", "Bo", "Chidi", "Dana", "Emil", "Fatima", "Hana", "Ines", "Kiri", "Luis", "Mei", "Noor")
ARTICLES = (
    "Unused gear can be returned within 30 days.",
    "Orders above $50 ship free.",
    "Tents and packs have a warranty of two years.",
    "A refund reaches the card in about a week.",
    "Parcels can be redirected until they are dispatched.",
    "Boots run half a size small.",
    "Gift cards never expire.",
    "Stoves and fuel travel by road only.",
)
