"""The ANOVA table of a real panel: four LLMs rated 100 texts for hate speech, from 1 to 3.

The figures are those of Liu (2026), doi:10.17605/OSF.IO/K9CAJ, CC BY 4.0, to the four decimals
published. They determine every Gaussian fit of that panel.
"""

CREDIT = "Liu (2026), doi:10.17605/OSF.IO/K9CAJ, CC BY 4.0"

LEVELS = {"item": 100, "evaluator": 4, "prompt": 3, "temp": 6, "seed": 3}

MEAN_SQUARES = {
    "item": 101.3981,
    "evaluator": 28.4325,
    "prompt": 20.1085,
    "temp": 1.9707,
    "seed": 0.0072,
    "item:evaluator": 4.8226,
    "item:prompt": 1.3383,
    "item:temp": 0.0808,
    "item:seed": 0.0701,
    "evaluator:prompt": 9.0780,
    "evaluator:temp": 1.2068,
    "evaluator:seed": 0.4927,
    "prompt:temp": 1.0961,
    "prompt:seed": 0.1153,
    "temp:seed": 0.1809,
    "item:evaluator:prompt": 0.9894,
    "item:evaluator:temp": 0.0958,
    "item:evaluator:seed": 0.0789,
    "item:prompt:temp": 0.0962,
    "item:prompt:seed": 0.0883,
    "item:temp:seed": 0.0680,
    "evaluator:prompt:temp": 0.7296,
    "evaluator:prompt:seed": 0.1936,
    "evaluator:temp:seed": 0.2098,
    "prompt:temp:seed": 0.2246,
    "item:evaluator:prompt:temp": 0.0853,
    "item:evaluator:prompt:seed": 0.0853,
    "item:evaluator:temp:seed": 0.0684,
    "item:prompt:temp:seed": 0.0678,
    "evaluator:prompt:temp:seed": 0.2530,
    "item:evaluator:prompt:temp:seed": 0.0740,
}
