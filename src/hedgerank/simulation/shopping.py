"""The queries and widgets of the search page, and what a shopper does with them."""

import numpy as np

from hedgerank.simulation.draws import Array, Traits, sigmoid, zipf

PRICES = {
    "headphones": 60,
    "coffee beans": 14,
    "running shoes": 80,
    "phone case": 12,
    "dog food": 30,
    "backpack": 45,
    "printer ink": 25,
    "desk lamp": 35,
    "green tea": 8,
    "office chair": 150,
    "tent": 120,
    "camera": 300,
}
PHRASINGS = {
    "buy": ("buy {}", "order {} online", "{} next day delivery", "{} in stock", "purchase {} now"),
    "browse": ("{}", "{} ideas", "popular {}", "new {} this year", "show me kinds of {}"),
    "compare": ("best {}", "{} reviews", "compare {}", "which {} is better", "{} pros and cons"),
    "bargain": ("cheap {}", "{} on sale", "{} discount code", "lowest price {}", "{} clearance"),
    "gift": ("{} gift", "{} for my dad", "{} birthday present", "{} gift set", "{} for a friend"),
    "reorder": (
        "reorder {}",
        "my usual {}",
        "same {} as last time",
        "{} again",
        "{} from my orders",
    ),
}
LAYOUTS = {
    "sponsored": "banner",
    "videos": "carousel",
    "guide": "text",
    "deals": "carousel",
    "related": "text",
    "buy_again": "carousel",
}
INTENTS, WIDGETS = tuple(PHRASINGS), tuple(LAYOUTS)
QUERIES = tuple(
    phrasing.format(product)
    for phrasings in PHRASINGS.values()
    for phrasing in phrasings
    for product in PRICES
)

# By intent, and for FIT by widget too.
SHARE = np.array([0.25, 0.25, 0.15, 0.15, 0.1, 0.1])
VIEW = np.array([1.0, 0, 0.5, 0.3, 0, 1.2])
BUY = np.array([0.5, -1.0, -0.6, -0.2, -0.5, 1.0])
FIT = np.array(
    [
        [-0.6, -0.9, -0.3, 0.6, -0.6, 0.4],
        [0.6, 0.8, 0.7, 0.6, 1.0, 0.0],
        [-0.3, 1.0, 1.4, 0.3, 0.5, -0.2],
        [-0.7, -0.3, 0.3, 1.5, 0.4, 0.2],
        [0.7, 0.4, 1.2, 0.6, 0.8, -0.5],
        [-0.9, -1.0, -0.5, 0.3, -0.6, 1.6],
    ]
)
ALLURE = np.array([0.6, 1.0, 0, 0.4, 0.2, -0.2])  # by widget
ATTENTION = np.array([1, 0.7, 0.4])  # by slot
DISPLACEMENT = np.array([0.4, 0.1, 0])
SLOTS = len(ATTENTION)

# By query.
QUERY_CHANCE = np.kron(SHARE, np.kron(zipf(5), zipf(len(PRICES))))
QUERY_INTENT = np.arange(len(INTENTS)).repeat(len(QUERIES) // len(INTENTS))
QUERY_PRICE = np.resize(list(PRICES.values()), len(QUERIES))


class Shopping:
    """For each row, the page with no widget, and what the row's widget adds to it."""

    def __init__(
        self,
        shoppers: Traits,
        *,
        user: Array,
        query: Array,
        slot: Array,
        widget: Array,
        harmful: bool,
    ) -> None:
        self.intent = intent = QUERY_INTENT[query]
        keenness, openness = shoppers["keenness"][user], shoppers["openness"][user]
        self.views = 0.75 * sigmoid(VIEW[intent] + keenness)
        self.buys = 0.5 * self.views * sigmoid(BUY[intent] + keenness)
        self.basket = QUERY_PRICE[query] * shoppers["spending"][user]
        fit = FIT[intent, widget]
        lift = 0.3 * ATTENTION[slot] * np.tanh(fit - DISPLACEMENT[slot] + openness)
        self.lift = lift if harmful else lift.clip(min=0)
        self.clicks = ATTENTION[slot] * sigmoid(-2.2 + ALLURE[widget] + 0.3 * fit + openness)

    def means(self) -> dict[str, Array]:
        revenue = self.buys * self.basket
        return {
            "true_click": self.clicks,
            "true_uplift": revenue * self.lift,
            "true_if_shown": revenue * (1 + self.lift),
            "true_uplift_viewed": self.views * self.lift / 2,
            "true_uplift_purchased": self.buys * self.lift,
            "true_base_viewed": self.views,
            "true_base_purchased": self.buys,
            "true_base_revenue": revenue,
        }
