"""`truncstats demo`: hide half of a real data set, and recover it."""

import pandas as pd

import truncstats as ts

MINIMUM_HEIGHT = 65


def demo() -> str:
    men = ts.datasets.load_macdonell()
    tall = men[men["height"] > MINIMUM_HEIGHT]
    fit = ts.estimate(tall)
    naive, full = (
        ts.families.Gaussian().distribution(rows.mean(), rows.cov(ddof=0), names=list(men)).params
        for rows in (tall, men)
    )
    columns = {"naive": naive, "corrected": fit.params, "std err": fit.bse, "full sample": full}
    low, high = fit.survival_conf_int()
    return "\n".join(
        [
            f"Macdonell (1902) measured {len(men):,} men: height in inches, a finger in cm.",
            f"We keep the {len(tall):,} over {MINIMUM_HEIGHT} inches, as an army would, and tell "
            "the estimator nothing.",
            "",
            pd.DataFrame(columns).to_string(float_format="{:.2f}".format, col_space=11),
            "",
            f"Learned rule:    {fit.survival_set}",
            f"Population lost: {1 - fit.survival_probability:.0%} (95% interval {1 - high:.0%} to "
            f"{1 - low:.0%}; in truth {1 - len(tall) / len(men):.0%})",
        ]
    )
